#include "server/store/table/arena.h"

#define MIN_PIECE (8 * KIB) /* smaller pieces are not worth an extent */
#define MAX_UNTRIMMED (16 * MIB)

typedef struct PsExtent {
    atomic_size_t n_holds;
    size_t size, used;
} PsExtent;

/* A label stands before every piece. */
typedef struct {
    PsExtent *extent; /* NULL for a piece from malloc */
} PsLabel;

static atomic_size_t n_bytes_untrimmed;

static void release(PsArena *arena, PsExtent *extent)
{
    if (!extent || --extent->n_holds)
        return;
    charge_refund(arena->charge, extent->used - sizeof *extent);
    pages_free(extent, extent->size);
}

static PsLabel *cut(PsArena *arena, size_t size)
{
    LOCK(&arena->lock);
    if (!arena->open || arena->open->size - arena->open->used < size) {
        size_t extent_size = (16 * size / HUGE_PAGE + 1) * HUGE_PAGE;
        PsExtent *extent = pages_new(extent_size);
        if (!extent)
            return NULL;
        *extent = (PsExtent){.n_holds = 1, .size = extent_size, .used = sizeof *extent};
        release(arena, arena->open);
        arena->open = extent;
    }
    PsLabel *label = (PsLabel *)((uint8_t *)arena->open + arena->open->used);
    arena->open->used += size;
    arena->open->n_holds++;
    label->extent = arena->open;
    /* The rest of the open extent's huge page is resident too. It is charged little by little, since one
     * charge of 2 MiB could take a full server over its budget. */
    size_t ahead = MIN(size / 4, HUGE_PAGE - arena->charged_ahead);
    arena->charged_ahead += ahead;
    charge_force(arena->charge, size + ahead);
    return label;
}

static size_t with_label(size_t size)
{
    return sizeof(PsLabel) + (size + 7) / 8 * 8;
}

void *arena_take(PsArena *arena, size_t size, bool one_of_many)
{
    size = with_label(size);
    PsLabel *label = one_of_many && size >= MIN_PIECE ? cut(arena, size) : g_try_malloc0(size);
    if (label && !label->extent)
        charge_force(arena->charge, allocation_size(size));
    return label ? label + 1 : NULL;
}

void arena_give(PsArena *arena, void *piece, size_t size)
{
    if (!piece)
        return;
    PsLabel *label = (PsLabel *)piece - 1;
    if (label->extent) {
        release(arena, label->extent);
        return;
    }
    g_free(label);
    charge_refund(arena->charge, allocation_size(with_label(size)));
    n_bytes_untrimmed += size;
}

void arena_clear(PsArena *arena)
{
    release(arena, g_steal_pointer(&arena->open));
    charge_refund(arena->charge, arena->charged_ahead);
    arena->charged_ahead = 0;
}

void arena_trim_heap(void)
{
    size_t n_bytes = n_bytes_untrimmed;
    if (n_bytes >= MAX_UNTRIMMED && atomic_compare_exchange_strong(&n_bytes_untrimmed, &n_bytes, 0))
        pages_trim();
}
