/* The memory of a table's rows. Rows have one size, are numbered from 1 and never move. Any thread may add a
 * row; its content is guarded by the table. */
#pragma once

#include "server/store/budget.h"

typedef struct {
    int64_t id;
    uint32_t n_updates;
    uint32_t epoch; /* of its last write */
    float planes[]; /* the values, then each state */
} PsRow;

typedef struct {
    pthread_mutex_t lock;
    PsCharge *charge;
    size_t row_size;
    unsigned shift; /* a slab has 2^shift rows */
    uint32_t max_rows;
    _Atomic uint32_t n_rows;
    uint8_t **slabs;
} PsSlabs;

void slabs_init(PsSlabs *slabs, size_t row_size, PsCharge *charge);
void slabs_clear(PsSlabs *slabs);

/* The new row is all zeros. It is charged even if that exceeds the budget. */
PsStatus slabs_add(PsSlabs *slabs, uint32_t *numberp, PsError *error);

static inline PsRow *slabs_row(const PsSlabs *slabs, uint32_t number)
{
    return (PsRow *)(slabs->slabs[number >> slabs->shift] +
                     (number & ((1u << slabs->shift) - 1)) * slabs->row_size);
}
