#include "server/store/table/slabs.h"

#include <sys/mman.h>
#include <unistd.h>

#define MAX_SLAB (64 * MIB) /* it has a run for every stripe, also of the widest rows */
#define MAX_RUN (8 * KIB)

void slabs_init(PsSlabs *slabs, size_t row_size, size_t limit)
{
    *slabs = (PsSlabs){.row_size = row_size, .lock = PTHREAD_MUTEX_INITIALIZER};
    slabs->shift = g_bit_storage(MAX_SLAB / slabs->row_size) - 1;
    slabs->run_shift = g_bit_storage(MAX_RUN / slabs->row_size) - 1;
    /* The list of slabs never moves, so it is made for as many rows as could ever fit. */
    slabs->max_rows = (uint32_t)MIN(2 * (limit / slabs->row_size) + MIB, UINT32_MAX - MIB);
    slabs->slabs = g_new0(uint8_t *, (slabs->max_rows >> slabs->shift) + 1);
}

void slabs_clear(PsSlabs *slabs)
{
    for (size_t i = 0; slabs->slabs && i <= slabs->max_rows >> slabs->shift; i++)
        pages_free(slabs->slabs[i], slabs->row_size << slabs->shift);
    g_clear_pointer(&slabs->slabs, g_free);
}

/* Makes sure that the slab of this row exists. */
static PsStatus map_slab(PsSlabs *slabs, uint32_t number, PsError *error)
{
    uint8_t **slab = &slabs->slabs[number >> slabs->shift];
    if (*slab)
        return PS_OK;
    size_t size = slabs->row_size << slabs->shift;
    *slab = pages_new(size);
    if (!*slab)
        return error_no_memory(error, size);
    if (slab == slabs->slabs) /* a small table stays small */
        madvise(*slab, HUGE_PAGE, MADV_NOHUGEPAGE);
    return PS_OK;
}

static PsStatus begin_run(PsSlabs *slabs, uint32_t number, PsError *error)
{
    LOCK(&slabs->lock);
    if (number >= slabs->max_rows)
        return error_set(error, PS_EXHAUSTED, "a shard holds at most %u rows of one table", slabs->max_rows);
    TRY(map_slab(slabs, number, error));
    slabs->end = MAX(slabs->end, slabs_run_end(slabs, number));
    return PS_OK;
}

PsStatus slabs_add(PsSlabs *slabs, unsigned stripe, uint32_t *n_takenp, uint32_t *numberp, PsError *error)
{
    do {
        uint32_t run = *n_takenp >> slabs->run_shift, place = *n_takenp - (run << slabs->run_shift);
        *numberp = ((run * N_STRIPES + stripe) << slabs->run_shift) + place;
        if (!place)
            TRY(begin_run(slabs, *numberp, error));
        ++*n_takenp;
    } while (!*numberp);
    return PS_OK;
}

/* A byte of the next huge page that is worth fetching, or NULL. */
static uint8_t *claim_page(PsSlabs *slabs)
{
    LOCK(&slabs->lock);
    uint32_t end = slabs->end, next = MAX(slabs->n_populated, end);
    size_t ahead = MIN(end * slabs->row_size / 64, 8 * HUGE_PAGE);
    if ((next - end) * slabs->row_size + HUGE_PAGE > ahead || next >= slabs->max_rows ||
        map_slab(slabs, next, &(PsError){0}) != PS_OK)
        return NULL;
    slabs->n_populated = next + (uint32_t)(HUGE_PAGE / slabs->row_size);
    return slabs_row(slabs, next);
}

void slabs_populate(PsSlabs *slabs)
{
    uint8_t *byte = claim_page(slabs);
    if (byte)
        madvise(byte - (uintptr_t)byte % (uintptr_t)getpagesize(), 1, MADV_POPULATE_WRITE);
}
