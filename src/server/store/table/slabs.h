/* The memory of a table's rows. Rows have one size, are numbered from 1 and never move.
 *
 * A stripe takes a *run* of consecutive numbers at a time, and then adds rows without asking the other
 * stripes. That stripe's lock guards the run's rows for ever. Any thread may call these functions. */
#pragma once

#include "server/store/table/change_map.h"

#define N_STRIPES 32
#define DOUBLING_SHIFT 12 /* runs double in length after every 2^12 of them, up to a few KiB */

typedef struct {
    size_t row_size;
    unsigned shift, max_run_shift; /* a slab has 2^shift rows, and the longest run 2^max_run_shift */
    uint32_t max_rows;
    uint8_t **_Atomic slabs; /* points to `first` while there is only one */
    uint8_t *first;
    PsCharge *charge;
    PsChangeMap changes; /* it has room for the numbers below `end` */

    _Alignas(64) pthread_mutex_t lock; /* guards what follows */
    _Atomic uint32_t end;              /* the numbers below it belong to runs */
    uint8_t *owners;                   /* the stripe of each run */
    size_t n_runs, owners_size;
    bool grows_by_huge_pages, has_allowance;
    size_t charged_ahead;                     /* for the huge pages that rows have not filled yet */
    uint32_t n_populated;                     /* rows whose pages are there, or are being fetched */
    size_t collapsing_slab, collapsed_offset; /* the memory before this place has been made into huge pages */
} PsSlabs;

/* The caller charges for each row that it adds, and the slabs charge for the rest. The caller releases the
 * charge. */
void slabs_init(PsSlabs *slabs, size_t row_size, PsCharge *charge);
void slabs_clear(PsSlabs *slabs);

/* Gives empty slabs runs as long as those of `other`, so that the same calls of slabs_add() give the same
 * numbers. */
static inline void slabs_number_like(PsSlabs *slabs, const PsSlabs *other)
{
    slabs->max_run_shift = other->max_run_shift;
    slabs->shift = MAX(slabs->shift, slabs->max_run_shift); /* a run lies in one slab */
}

/* A new row, all zeros, for a stripe that is locked. `*nextp` is the stripe's place in its run, and starts as
 * 0. */
PsStatus slabs_add(PsSlabs *slabs, unsigned stripe, uint32_t *nextp, uint32_t *numberp, PsError *error);

/* Gives the pages of the rows from `first` on back to the system. Those rows stay readable, and some or all
 * become zeros. Nobody may be writing to them. */
void slabs_release_from(PsSlabs *slabs, uint32_t first);

/* Call it after adding rows, with no stripe locked. It does the slow work on the table's pages, so that
 * threads wait for the kernel side by side, and not behind each other's locks. */
void slabs_prepare_pages(PsSlabs *slabs);

/* The following functions accept any number below `end`. */

unsigned slabs_stripe_of(PsSlabs *slabs, uint32_t number);

static inline unsigned slabs_run_shift(const PsSlabs *slabs, uint32_t number)
{
    return MIN(g_bit_storage(number >> DOUBLING_SHIFT) - 1, slabs->max_run_shift);
}

static inline uint32_t slabs_run_end(const PsSlabs *slabs, uint32_t number)
{
    return (number | ((1u << slabs_run_shift(slabs, number)) - 1)) + 1;
}

/* The row's stripe is locked, and the epoch was read under that lock. */
static inline void slabs_mark(PsSlabs *slabs, uint32_t number, PsEpoch epoch)
{
    change_map_mark(&slabs->changes, number, epoch, 1u << slabs_run_shift(slabs, number) >= GROUP_ROWS);
}

static inline void *slabs_row(const PsSlabs *slabs, uint32_t number)
{
    uint8_t *slab = atomic_load_explicit(&slabs->slabs, memory_order_acquire)[number >> slabs->shift];
    return slab + (number & ((1u << slabs->shift) - 1)) * slabs->row_size;
}
