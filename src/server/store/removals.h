/* The ids of the rows that a table has lost in each epoch (copy_on_write.h), for incremental checkpoints.
 * When the ids are too many to be worth keeping they are forgotten, and the next checkpoint has the whole
 * table. Any thread. */
#pragma once

#include "common/base/id_map.h"
#include "server/base/budget.h"

typedef struct {
    pthread_mutex_t lock;
    PsCharge *charge;
    struct PsRemoval *entries;
    size_t n_entries, capacity;
    _Atomic uint32_t forgotten; /* the removals of this epoch and of all before it are not kept */
    bool pinned;                /* a snapshot needs the entries */
} PsRemovals;

/* Keeps the removals of the epochs after `epoch`. */
void removals_init(PsRemovals *removals, uint32_t epoch, PsCharge *charge);
/* The owner releases the charge. */
void removals_clear(PsRemovals *removals);

/* `n_rows` is the size of the table, which sets how many ids are worth keeping. */
void removals_add(PsRemovals *removals, int64_t id, uint32_t epoch, uint64_t n_rows);

/* Keeps no trace of these ids, since no checkpoint is to have them. No snapshot may be under way. */
void removals_erase(PsRemovals *removals, const PsIdMap *ids);

/* Returns whether all removals after the epoch `base` are known. If so, none of them is forgotten until
 * removals_take() or removals_unpin(). */
bool removals_pin(PsRemovals *removals, uint32_t base);
void removals_unpin(PsRemovals *removals);
/* How many pinned ids were removed up to the end of `epoch`, in which no writer may still be at work. */
size_t removals_count(PsRemovals *removals, uint32_t epoch);
/* Copies the ids that removals_count() counted, and unpins. */
void removals_take(PsRemovals *removals, uint32_t epoch, int64_t *ids, size_t n_ids);
