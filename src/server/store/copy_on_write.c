#include "server/store/copy_on_write.h"

void store_init(PsStore *store, PsBudget *budget, const _Atomic int64_t *step)
{
    *store = (PsStore){.epoch = 1,
                       .step = step,
                       .lock = PTHREAD_MUTEX_INITIALIZER,
                       .charge = CHARGE(budget, MEMORY_COPIES),
                       .gradients_lock = PTHREAD_MUTEX_INITIALIZER};
}

PsCopies *store_take_copies(PsStore *store)
{
    LOCK(&store->lock);
    PsCopies *copies = queue_shift(&store->copies);
    if (copies && copies->tracker->open == copies)
        copies->tracker->open = NULL;
    return copies;
}

void store_release_copies(PsStore *store, PsCopies *copies)
{
    size_t size = copies->batch->allocated;
    g_free(copies->batch);
    g_free(copies);
    charge_refund(&store->charge, size);
}

void tracker_start(PsTracker *tracker, size_t index, uint32_t since)
{
    LOCK(&tracker->store->lock);
    tracker->index = index;
    tracker->n_copied = 0;
    tracker->since = since;
    tracker->counted = tracker->taken = 0;
    tracker->n_keys = tracker->n_elements = 0;
    tracker->epoch = tracker->store->epoch;
}

void tracker_stop(PsTracker *tracker)
{
    LOCK(&tracker->store->lock);
    tracker->epoch = 0;
}

void tracker_visit(PsTracker *tracker, const PsUnit *unit, PsBatch *batch)
{
    if (batch) {
        batch->keys[batch->n_keys] = unit->key;
        batch->updates[batch->n_keys++] = unit->n_updates;
        for (size_t i = 0; i < tracker->layout.n_planes; i++) {
            size_t size = plane_size(&tracker->layout.planes[i], unit->n_elements);
            copy_values(batch->planes[i] + batch->sizes[i], unit->planes + unit->offsets[i], size);
            batch->sizes[i] += size;
        }
    } else {
        tracker->n_keys++;
        tracker->n_elements += unit->n_elements;
    }
}

void tracker_keep(PsTracker *tracker, const PsUnit *unit)
{
    PsStore *store = tracker->store;
    LOCK(&store->lock);
    if (!tracker->epoch || unit->number < tracker->taken)
        return;
    if (unit->number >= tracker->counted)
        tracker_visit(tracker, unit, NULL);
    if (!tracker->open || tracker->open->batch->n_keys == tracker->open->batch->capacity) {
        /* Each batch is as large as all before it, so a few copied rows take little memory. */
        PsBatch *batch = batch_new_sized(tracker->definition, &tracker->layout, MAX(tracker->n_copied, 4));
        tracker->open = g_new(PsCopies, 1);
        *tracker->open = (PsCopies){.tracker = tracker, .batch = batch};
        charge_force(&store->charge, batch->allocated);
        queue_append(&store->copies, &tracker->open->node, tracker->open);
    }
    tracker->n_copied++;
    tracker_visit(tracker, unit, tracker->open->batch);
}
