/* The ids that a table has lost in each epoch (store.h), for incremental checkpoints. When they are too
 * many to be worth keeping they are forgotten, and the next checkpoint has the whole table. Any thread. */
#pragma once

#include "server/base/budget.h"

typedef struct {
    pthread_mutex_t lock;
    PsCharge *charge;
    GArray *entries;
    _Atomic uint32_t forgotten; /* this epoch, and all before it */
    bool pinned;
} PsRemovals;

/* It begins with the epoch after `epoch`. */
void removals_init(PsRemovals *removals, uint32_t epoch, PsCharge *charge);
void removals_clear(PsRemovals *removals);

void removals_add(PsRemovals *removals, int64_t id, uint32_t epoch, uint64_t n_rows);

/* Returns whether it knows all since `base`, and then forgets none of those until they are taken. */
bool removals_pin(PsRemovals *removals, uint32_t base);
/* The ids since then, up to the end of `epoch`, as int64_t. */
GArray *removals_take(PsRemovals *removals, uint32_t epoch);
