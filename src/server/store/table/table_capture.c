/* A table's side of cuts: writers note their changes and leave copies, and a capture's reader walks the rows
 * that the change map points it to. */
#include "server/store/table/table_private.h"

#define WALKED 2048 /* row numbers that one stretch of a walk looks at */

static PsUnit unit_of(const PsTable *table, uint32_t number, const PsRow *row)
{
    return (PsUnit){
        .number = number,
        .key = row->id,
        .n_updates = row->n_updates,
        .planes = row->planes,
        .offsets = table->format.offsets,
        .n_elements = table->format.width,
    };
}

void table_stamp(PsTable *table, uint32_t number, PsRow *row, PsEpoch epoch)
{
    PsEpoch written = epoch_of_stamp(row->stamp, epoch);
    if (tracker_needs(table->tracker, written, epoch)) {
        PsUnit unit = unit_of(table, number, row);
        tracker_keep(table->tracker, &unit, written, epoch);
    }
    row->stamp = epoch_stamp(epoch);
    slabs_mark(&table->slabs, number, epoch);
}

void table_settle(PsTable *table, PsCapture *capture)
{
    for (size_t i = 0; i < N_STRIPES; i++) {
        LOCK(&table->stripes[i].lock);
    }
    capture->end = table->slabs.end;
}

static bool is_full(const PsBatch *batch)
{
    return batch && batch_is_full(batch);
}

/* Begins to fetch the rows of the changed groups from `first` up to `end`. */
static void prefetch_groups(PsTable *table, const PsCapture *capture, uint32_t first, uint32_t end)
{
    for (uint32_t number = first;
         (number = change_map_find(&table->slabs.changes, number, end, capture->since)) < end;)
        do
            __builtin_prefetch(table_row(table, number));
        while (++number % GROUP_ROWS && number < end);
}

/* Walks from `first` to the end of its run, or until the batch is full. Returns how many rows it looked at.
 */
static size_t walk_run(PsTable *table, PsCapture *capture, uint32_t first, PsBatch *batch)
{
    uint32_t number = first, end = slabs_run_end(&table->slabs, first);
    size_t n_seen = 0;
    if (end < capture->end)
        prefetch_groups(table, capture, end, slabs_run_end(&table->slabs, end));
    LOCK(&stripe_of_row(table, first)->lock);
    while (number < end && !is_full(batch)) {
        const PsRow *row = table_row(table, number);
        if (row->stamp && capture_wants(capture, epoch_of_stamp(row->stamp, capture->epoch))) {
            PsUnit unit = unit_of(table, number, row);
            capture_visit(capture, &unit, batch);
        }
        n_seen++;
        if (!(++number % GROUP_ROWS))
            number = change_map_find(&table->slabs.changes, number, end, capture->since);
    }
    *(batch ? &capture->taken : &capture->counted) = number;
    return n_seen;
}

bool table_walk(PsTable *table, PsCapture *capture, PsBatch *batch)
{
    _Atomic uint32_t *cursor = batch ? &capture->taken : &capture->counted;
    table->n_calls++; /* so that calls on ids do not lock all stripes at once */
    for (size_t n_seen = 0; *cursor < capture->end && n_seen < WALKED && !is_full(batch);) {
        uint32_t number = change_map_find(&table->slabs.changes, *cursor, capture->end, capture->since);
        if (number < capture->end)
            n_seen += walk_run(table, capture, number, batch);
        else
            *cursor = number;
    }
    table->n_calls--;
    return *cursor < capture->end;
}

uint32_t table_age(PsTable *table, uint32_t position, size_t effort)
{
    PsEpoch oldest = epoch_after(table->tracker->store->epoch - STAMP_AGE_KEPT);
    uint32_t number = position, end = table->slabs.end;
    while (number < end && number - position < effort) {
        LOCK(&stripe_of_row(table, number)->lock);
        uint32_t run_end = slabs_run_end(&table->slabs, number);
        change_map_age(&table->slabs.changes, number, run_end, oldest);
        for (; number < run_end; number++) {
            PsRow *row = table_row(table, number);
            if (row->stamp && stamp_is_before(row->stamp, oldest))
                row->stamp = epoch_stamp(oldest);
        }
    }
    return number < end ? number : 0;
}

PsRemovals *table_removals(PsTable *table)
{
    return &table->removals;
}
