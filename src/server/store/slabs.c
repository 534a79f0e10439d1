#include "server/store/slabs.h"

#include <sys/mman.h>

#define MAX_SLAB (64 * MIB)
#define HUGE_PAGE (2 * MIB)

void slabs_init(PsSlabs *slabs, size_t row_size, PsCharge *charge)
{
    *slabs = (PsSlabs){PTHREAD_MUTEX_INITIALIZER, charge, .row_size = (row_size + 7) / 8 * 8};
    slabs->shift = g_bit_storage(MAX_SLAB / slabs->row_size) - 1;
    /* The list of slabs never moves, so it is made for as many rows as could ever fit. */
    slabs->max_rows = (uint32_t)MIN(2 * (charge->budget->limit / slabs->row_size) + MIB, UINT32_MAX - 1);
    slabs->slabs = g_new0(uint8_t *, (slabs->max_rows >> slabs->shift) + 1);
}

void slabs_clear(PsSlabs *slabs)
{
    for (size_t i = 0; slabs->slabs && i <= slabs->max_rows >> slabs->shift; i++)
        pages_free(slabs->slabs[i], slabs->row_size << slabs->shift);
    g_clear_pointer(&slabs->slabs, g_free);
}

PsStatus slabs_add(PsSlabs *slabs, uint32_t *numberp, PsError *error)
{
    LOCK(&slabs->lock);
    if (slabs->n_rows == slabs->max_rows)
        return error_set(error, PS_EXHAUSTED, "a shard holds at most %u rows of one table", slabs->max_rows);
    uint32_t number = slabs->n_rows + 1;
    uint8_t **slab = &slabs->slabs[number >> slabs->shift];
    if (!*slab) {
        size_t size = slabs->row_size << slabs->shift;
        *slab = pages_new(size, true);
        if (!*slab)
            return error_no_memory(error, size);
        if (slab == slabs->slabs) /* a small table stays small */
            madvise(*slab, HUGE_PAGE, MADV_NOHUGEPAGE);
    }
    charge_force(slabs->charge, slabs->row_size);
    atomic_store_explicit(&slabs->n_rows, number, memory_order_relaxed);
    *numberp = number;
    return PS_OK;
}
