/* The memory of a table's rows. Rows have one size, are numbered from 1 and never move.
 *
 * The numbers are dealt out to the table's stripes in turn, a *run* of a few KiB at a time. So a stripe adds
 * rows without asking the others, and a row's number tells whose lock guards it. */
#pragma once

#include "server/base/budget.h"

#define N_STRIPES 32

typedef struct {
    size_t row_size;
    unsigned shift, run_shift; /* a slab has 2^shift rows, and a run 2^run_shift */
    uint32_t max_rows;
    uint8_t **slabs;

    pthread_mutex_t lock;
    _Atomic uint32_t end; /* no run that is begun reaches beyond this number */
    uint32_t n_populated; /* rows whose pages are there, or are being fetched */
} PsSlabs;

/* `limit` is the most memory that there can ever be. */
void slabs_init(PsSlabs *slabs, size_t row_size, size_t limit);
void slabs_clear(PsSlabs *slabs);

/* A new row, all zeros, for a stripe that is locked. `*n_takenp` is the stripe's own count, from 0. */
PsStatus slabs_add(PsSlabs *slabs, unsigned stripe, uint32_t *n_takenp, uint32_t *numberp, PsError *error);

/* After adding rows, with no lock held. Fetches the pages of the next rows of a large table, so that threads
 * wait for fresh memory side by side, and not behind each other's locks. */
void slabs_populate(PsSlabs *slabs);

static inline unsigned slabs_stripe_of(const PsSlabs *slabs, uint32_t number)
{
    return (number >> slabs->run_shift) % N_STRIPES;
}

static inline uint32_t slabs_run_end(const PsSlabs *slabs, uint32_t number)
{
    return ((number >> slabs->run_shift) + 1) << slabs->run_shift;
}

/* Any number below `end` will do. */
static inline void *slabs_row(const PsSlabs *slabs, uint32_t number)
{
    return slabs->slabs[number >> slabs->shift] + (number & ((1u << slabs->shift) - 1)) * slabs->row_size;
}
