/* A table's side of cuts: writers note their changes and leave copies, and a capture's reader walks the rows
 * that the change map points it to. */
#include "server/store/table/table_private.h"

#define AHEAD 12    /* listed rows that are being fetched */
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

void table_mark(PsTable *table, uint32_t number, PsRow *row, PsEpoch epoch)
{
    row->stamp = epoch_stamp(epoch);
    slabs_mark(&table->slabs, number, epoch);
    if (G_LIKELY(!table->has_write_lists))
        return;
    PsWriteList *list = &table->stripes[table_stripe_of(table, row->id)].written;
    uint32_t n_rows = table->slabs.end / N_STRIPES;
    uint32_t most = MAX(n_rows / GROUP_ROWS, MIN(2 * n_rows, 256)); /* with more, the map is as good */
    if (table->tracker->standby_epoch)
        write_list_add(list, number, epoch, most, &table->charge);
    else if (list->since)
        write_list_clear(list, &table->charge);
}

void table_stamp(PsTable *table, uint32_t number, PsRow *row, PsEpoch epoch)
{
    PsEpoch written = epoch_of_stamp(row->stamp, epoch);
    if (tracker_needs(table->tracker, written, epoch)) {
        PsUnit unit = unit_of(table, number, row);
        tracker_keep(table->tracker, &unit, written, epoch);
    }
    table_mark(table, number, row, epoch);
}

/* Settles the stripes. A write of the number 0 follows each stripe's. */
static GArray *list_writes(PsTable *table, const PsCapture *capture)
{
    g_autoptr(GArray) writes = g_array_new(false, false, sizeof(PsWrite));
    table->has_write_lists = true;
    bool are_all = true;
    for (PsStripe *stripe = table->stripes; stripe < table->stripes + N_STRIPES; stripe++) {
        LOCK(&stripe->lock);
        guint n_before = writes->len;
        are_all &=
            write_list_take(&stripe->written, capture->since, capture->epoch, table_now(table).epoch, writes);
        if (writes->len > n_before)
            g_array_append_val(writes, (PsWrite){0});
    }
    return are_all ? g_steal_pointer(&writes) : NULL;
}

void table_settle(PsTable *table, PsCapture *capture)
{
    if (capture->queue->is_for_standby)
        capture->listed = list_writes(table, capture);
    else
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

/* Takes listed rows of one stripe. One that has been written again is listed again, or has left a copy. */
static void walk_listed_stripe(PsTable *table, PsCapture *capture, PsBatch *batch)
{
    const PsWrite *writes = (const PsWrite *)capture->listed->data;
    size_t i = capture->n_listed_taken, end = capture->listed->len;
    LOCK(&stripe_of_row(table, writes[i].number)->lock);
    for (; writes[i].number && !is_full(batch); i++) {
        const char *ahead = (const char *)table_row(table, writes[MIN(i + AHEAD, end - 1)].number);
        for (size_t offset = 0; offset < MIN(table->format.size, 512) + 56; offset += 64)
            __builtin_prefetch(ahead + offset);
        const PsRow *row = table_row(table, writes[i].number);
        if (row->stamp == writes[i].stamp &&
            capture_wants(capture, epoch_of_stamp(row->stamp, capture->epoch))) {
            PsUnit unit = unit_of(table, writes[i].number, row);
            capture_visit(capture, &unit, batch);
        }
    }
    capture->n_listed_taken = i + !writes[i].number;
}

static bool walk_listed(PsTable *table, PsCapture *capture, PsBatch *batch)
{
    table->n_calls++;
    while (capture->n_listed_taken < capture->listed->len && !is_full(batch))
        walk_listed_stripe(table, capture, batch);
    table->n_calls--;
    return capture->n_listed_taken < capture->listed->len;
}

bool table_walk(PsTable *table, PsCapture *capture, PsBatch *batch)
{
    if (capture->listed)
        return walk_listed(table, capture, batch);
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
