#include "server/store/table/table_private.h"

#define WALKED 2048       /* numbers in one stretch of a snapshot */
#define MAX_SCANNED 65536 /* numbers that one page of a scan looks at */

PsStatus table_new(PsTracker *tracker, const PsInitializer *initializer, PsShard shard, PsTable **tablep,
                   PsError *error)
{
    const PsDefinition *definition = tracker->definition;
    PsBudget *budget = tracker->store->charge.budget;
    uint64_t share = definition->max_rows / shard.count + (shard.index < definition->max_rows % shard.count);
    PsTable *table = *tablep = g_aligned_alloc(1, sizeof *table, _Alignof(PsTable));
    *table = (PsTable){
        .definition = definition,
        .format = row_format_of(definition, &tracker->layout, initializer),
        .tracker = tracker,
        .salt = random_identity(),
        .max_rows = definition->max_rows ? share : UINT64_MAX,
        .charge = {budget},
        .arena = ARENA_INIT,
        .sweeper = {PTHREAD_MUTEX_INITIALIZER},
    };
    slabs_init(&table->slabs, table->format.size, budget->limit);
    removals_init(&table->removals, tracker->store->epoch, &table->charge);
    for (size_t i = 0; i < N_STRIPES; i++)
        pthread_mutex_init(&table->stripes[i].lock, NULL);
    if (definition->max_rows || definition->expire_steps)
        tracker->store->needs_sweeping = true;
    if (definition->admit_after > 1)
        TRY(admission_init(&table->admission, definition->admit_memory, &table->charge, error));
    return charge_add(&table->charge, sizeof *table, error);
}

void table_discard(PsTable *table)
{
    for (size_t i = 0; i < N_STRIPES; i++)
        for (size_t j = 0; j < N_SEGMENTS; j++)
            segment_clear(&table->stripes[i].segments[j]);
    slabs_clear(&table->slabs);
    arena_clear(&table->arena);
    admission_clear(&table->admission);
    removals_clear(&table->removals);
    charge_release(&table->charge);
}

void table_free(PsTable *table)
{
    table_discard(table);
    g_aligned_free(table);
}

PsPartStats table_stats(const PsTable *table)
{
    uint64_t n_rows = table->n_rows;
    return (PsPartStats){n_rows, n_rows * (table->format.sizes[0] + table->format.state_size),
                         table->n_unadmitted, table->n_expired, table->n_evicted};
}

PsStatus table_expect(PsTable *table, uint64_t n_rows, PsError *error)
{
    n_rows = MIN(n_rows, table->slabs.max_rows);
    TRY(budget_check(table->charge.budget, n_rows * table->slabs.row_size, error));
    for (uint16_t i = 0; i < N_STRIPES * N_SEGMENTS; i++)
        TRY(segment_reserve(segment_of(table, (PsProbe){.segment = i}),
                            (uint32_t)(n_rows / N_STRIPES / N_SEGMENTS), i, &table->arena, &table->charge,
                            error));
    return PS_OK;
}

/* ---- Rows come and go ---- */

void stripe_unlock(PsTable *table, PsStripe *stripe)
{
    if (stripe->n_more_places) {
        table->n_places += (uint64_t)stripe->n_more_places;
        charge_force(&table->charge, (size_t)stripe->n_more_places * table->slabs.row_size);
    }
    if (stripe->n_more_rows)
        table->n_rows += (uint64_t)stripe->n_more_rows;
    stripe->n_more_rows = stripe->n_more_places = 0;
    pthread_mutex_unlock(&stripe->lock);
}

uint32_t table_find(PsTable *table, PsProbe probe, int64_t id)
{
    PsSegment *segment = segment_of(table, probe);
    if (!segment->n_cells)
        return 0;
    for (PsCell *cell = segment_home(segment, probe.tag);; cell = segment_after(segment, cell)) {
        cell = segment_seek(segment, cell, probe.tag);
        if (!cell->row || table_row(table, cell->row)->id == id)
            return cell->row;
    }
}

PsStatus table_add(PsTable *table, PsProbe probe, int64_t id, uint32_t *numberp, PsError *error)
{
    PsStripe *stripe = &table->stripes[probe.segment / N_SEGMENTS];
    TRY(segment_reserve(segment_of(table, probe), 1, probe.segment, &table->arena, &table->charge, error));
    if (stripe->vacant) {
        *numberp = stripe->vacant;
        stripe->vacant = table_row(table, *numberp)->n_updates;
        stripe->n_vacant--;
    } else {
        TRY(slabs_add(&table->slabs, probe.segment / N_SEGMENTS, &stripe->n_taken, numberp, error));
        stripe->n_more_places++;
    }
    stripe->n_more_rows++;
    segment_insert(segment_of(table, probe), (PsCell){probe.tag, *numberp});
    table_row(table, *numberp)->id = id;
    return PS_OK;
}

void table_remove(PsTable *table, uint32_t number, PsMoment now)
{
    PsRow *row = table_row(table, number);
    PsStripe *stripe = stripe_of_row(table, number);
    PsProbe probe = probe_of(table, row->id, 0);
    table_touch(table, number, row, now);
    removals_add(&table->removals, row->id, now.epoch, table->n_rows);
    segment_remove(segment_of(table, probe), (PsCell){probe.tag, number});
    row->epoch = 0;
    row->n_updates = stripe->vacant;
    stripe->vacant = number;
    stripe->n_vacant++;
    stripe->n_more_rows--;
}

/* ---- Going through all rows ---- */

static PsUnit unit_of(const PsTable *table, uint32_t number)
{
    const PsRow *row = table_row(table, number);
    return (PsUnit){number, row->id, row->n_updates, row->planes, table->format.offsets, table->format.width};
}

void table_keep(PsTable *table, uint32_t number)
{
    PsUnit unit = unit_of(table, number);
    tracker_keep(table->tracker, &unit);
}

static bool is_full(const PsBatch *batch)
{
    return batch && batch->n_keys == batch->capacity;
}

/* From `*cursor` to the end of its run, or until the batch is full. */
static void walk_run(PsTable *table, _Atomic uint32_t *cursor, PsBatch *batch)
{
    uint32_t number = *cursor, end = slabs_run_end(&table->slabs, number);
    LOCK(&stripe_of_row(table, number)->lock);
    for (; number < end && !is_full(batch); number++) {
        uint32_t epoch = table_row(table, number)->epoch;
        PsUnit unit = unit_of(table, number);
        if (epoch && tracker_wants(table->tracker, epoch))
            tracker_visit(table->tracker, &unit, batch);
    }
    *cursor = number;
}

bool table_walk(PsTable *table, PsBatch *batch)
{
    PsTracker *tracker = table->tracker;
    _Atomic uint32_t *cursor = batch ? &tracker->taken : &tracker->counted;
    /* A writer may still be at work in the epoch that has ended. Later rows are not wanted. */
    for (size_t i = 0; !batch && !*cursor && i < N_STRIPES; i++) {
        LOCK(&table->stripes[i].lock);
    }
    uint32_t end = batch ? tracker->counted : table->slabs.end, stop = MIN(end, *cursor + WALKED);
    while (*cursor < stop && !is_full(batch))
        walk_run(table, cursor, batch);
    return *cursor < end;
}

PsRemovals *table_removals(PsTable *table)
{
    return &table->removals;
}

uint32_t table_scan(PsTable *table, uint32_t position, PsBatch *batch)
{
    uint32_t number = position, end = table->slabs.end;
    while (number < end && number - position < MAX_SCANNED && !is_full(batch)) {
        LOCK(&stripe_of_row(table, number)->lock);
        PsMoment now = table_now(table);
        for (uint32_t stop = slabs_run_end(&table->slabs, number); number < stop && !is_full(batch);
             number++) {
            const PsRow *row = table_row(table, number);
            if (!row->epoch || row_has_expired(table, row, now))
                continue;
            batch->keys[batch->n_keys++] = row->id;
            row_get(&table->format, row, (float *)(batch->planes[0] + batch->sizes[0]));
            batch->sizes[0] += table->format.width * sizeof(float);
        }
    }
    return number < end ? number : 0;
}
