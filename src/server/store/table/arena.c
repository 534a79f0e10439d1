#include "server/store/table/arena.h"

#define MIN_PIECE (8 * KIB) /* smaller ones come from malloc, so that a small table stays small */

typedef struct PsRegion {
    atomic_size_t n_holds;
    size_t size, used;
} PsRegion;

/* It stands before every piece. */
typedef struct {
    PsRegion *region; /* NULL for one from malloc */
} PsLabel;

static void release(PsRegion *region)
{
    if (region && --region->n_holds == 0)
        pages_free(region, region->size);
}

static PsLabel *cut(PsArena *arena, size_t size)
{
    LOCK(&arena->lock);
    if (!arena->open || arena->open->size - arena->open->used < size) {
        size_t region_size = (16 * size / HUGE_PAGE + 1) * HUGE_PAGE;
        PsRegion *region = pages_new(region_size);
        if (!region)
            return NULL;
        *region = (PsRegion){1, region_size, sizeof *region};
        release(arena->open);
        arena->open = region;
    }
    PsLabel *label = (PsLabel *)((uint8_t *)arena->open + arena->open->used);
    arena->open->used += size;
    arena->open->n_holds++;
    label->region = arena->open;
    return label;
}

void *arena_take(PsArena *arena, size_t size)
{
    size = sizeof(PsLabel) + (size + 7) / 8 * 8;
    PsLabel *label = size < MIN_PIECE ? g_try_malloc0(size) : cut(arena, size);
    return label ? label + 1 : NULL;
}

void arena_give(void *piece)
{
    PsLabel *label = piece ? (PsLabel *)piece - 1 : NULL;
    if (label && label->region)
        release(label->region);
    else
        g_free(label);
}

void arena_clear(PsArena *arena)
{
    release(g_steal_pointer(&arena->open));
}
