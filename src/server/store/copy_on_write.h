/* How a job's values are saved while they change: copy on write.
 *
 * Time is cut into *epochs*, and every block and row, here a *unit*, bears the epoch of its last write. A
 * snapshot is the end of an epoch. It wants the units of that epoch and, unless it is incremental, of all
 * earlier ones. Its thread walks each part twice, to count and then to take. A writer that comes first does
 * that work for its unit: it counts it, and leaves a copy in the store's queue, which the snapshot's thread
 * writes out before anything else.
 *
 * Making a copy never waits and never fails. Instead a write asks tracker_await_write() before it begins, and
 * is pending while the copies have used up their share of the budget. So they exceed it by at most the writes
 * that are under way.
 *
 * While a tracker has an `epoch`, its counts change under the lock of the unit that is counted. */
#pragma once

#include "common/wire/batch.h"
#include "server/base/budget.h"

/* What the parts of one job share. The job owns it. */
typedef struct {
    _Atomic uint32_t epoch;      /* from 1 */
    const _Atomic int64_t *step; /* the job's, by which rows expire */
    _Atomic PsTime uptime; /* for which the job has been served, over all starts; rows expire by it too */
    pthread_mutex_t lock;  /* guards the copies */
    GQueue copies;         /* of PsCopies */
    PsCharge charge;       /* for those */
    pthread_mutex_t gradients_lock;
    GQueue row_gradients; /* of PsGradient: all that there are for tables */
} PsStore;

/* One part's share of the snapshot that is being taken. */
typedef struct {
    PsStore *store;
    const PsDefinition *definition;
    PsLayout layout;

    _Atomic uint32_t epoch;          /* that the snapshot ends; 0 if there is none */
    _Atomic uint32_t since;          /* it wants the epochs from this one on */
    _Atomic uint32_t counted, taken; /* its thread has passed the units below these */
    _Atomic uint64_t n_keys, n_elements;

    /* Guarded by the store's lock. */
    size_t index;          /* among the snapshot's parts */
    size_t n_copied;       /* units that writers have copied for this snapshot */
    struct PsCopies *open; /* where the next copy goes */
} PsTracker;

typedef struct PsCopies {
    GList node;
    PsTracker *tracker;
    PsBatch *batch;
} PsCopies;

typedef struct {
    uint32_t number; /* a place, or a row's number */
    int64_t key;
    uint32_t n_updates;
    const uint8_t *planes;
    const size_t *offsets; /* of each plane in `planes` */
    size_t n_elements;
} PsUnit;

void store_init(PsStore *store, PsBudget *budget, const _Atomic int64_t *step);

/* The oldest copies, or NULL. */
PsCopies *store_take_copies(PsStore *store);
void store_release_copies(PsStore *store, PsCopies *copies);

void tracker_start(PsTracker *tracker, size_t index, uint32_t since);
/* No copy is left for it after this. */
void tracker_stop(PsTracker *tracker);

static inline bool tracker_wants(const PsTracker *tracker, uint32_t stamp)
{
    uint32_t epoch = tracker->epoch;
    return epoch && stamp <= epoch && stamp >= tracker->since;
}

/* Whether a unit with this stamp, which is about to be written in epoch `now`, needs tracker_keep() first. */
static inline bool tracker_needs(const PsTracker *tracker, uint32_t stamp, uint32_t now)
{
    return tracker_wants(tracker, stamp) && now > tracker->epoch;
}

/* As budget_await_write(), before a write to the part that may make copies or add rows. */
static inline PsStatus tracker_await_write(const PsTracker *tracker, PsWaiter *waiter)
{
    return budget_await_write(tracker->store->charge.budget, tracker->epoch != 0, waiter);
}

/* For work that can be put off: whether such a write would go ahead. */
static inline bool tracker_allows_write(const PsTracker *tracker)
{
    return budget_allows_write(tracker->store->charge.budget, tracker->epoch != 0);
}

void tracker_keep(PsTracker *tracker, const PsUnit *unit);
/* The snapshot's thread counts a wanted unit if `batch` is NULL, and else adds it to the batch. */
void tracker_visit(PsTracker *tracker, const PsUnit *unit, PsBatch *batch);
