/* Handing a table's rows over to the table that it is altered to.
 *
 * If a row lies the same in both, the two tables only exchange their definitions. Otherwise every row is
 * copied, and keeps its number, since that is a scan's position. For this the new table takes the old one's
 * salt and lengths of runs, and adds a place for each of the old one's in the order of their numbers, whether
 * that has a row or is vacant. The salt also keeps ids in the stripes that waiting gradients have noted.
 *
 * A table that is to have a cache gets all its rows as cold ones, and the old table's index, since there may
 * be no room for a second. Each row is written at a location that follows from its old number, so that one
 * pass over the index can renumber its cells. An old table's cache is paused meanwhile, which keeps those
 * numbers as they are.
 *
 * No other thread has the new table, so it is not locked. The old one is only read by others, and is locked
 * for one run at a time. */
#include "server/store/table/table_private.h"

#define MAX_GUESSED_TICK (1u << 29) /* ticks wrap around, so they must lie well within 2^31 of each other */

typedef struct {
    PsTable *table, *old;
    const PsHandover *handover;
    float *scratch;  /* for the wider of the two rows */
    PsRow *row;      /* for a copy that is to be cold */
    PsError failure; /* of a visit */
} PsCopying;

static PsStatus copy_row_values(const PsCopying *copying, PsRow *copy, const PsRow *row, PsError *error)
{
    const PsRowFormat *format = &copying->table->format, *old = &copying->old->format;
    if (format->width > old->width)
        row_get_initial(format, row->id, copying->scratch);
    row_get(old, row, copying->scratch);
    size_t at =
        copying->handover->checks_finite ? vector_find_fault(copying->scratch, format->width) : SIZE_MAX;
    if (at < format->width)
        return error_set(error, PS_NOT_FINITE, "column %zu of id %" PRId64 " is NaN or infinite", at,
                         row->id);
    row_set(format, copy, copying->scratch);
    return PS_OK;
}

static float mean_of(const float *numbers, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += numbers[i];
    return (float)(sum / (double)count);
}

/* A state of a whole row is the mean of its columns' states. */
static void copy_state(const PsCopying *copying, size_t plane, PsRow *copy, const PsRow *row)
{
    const PsRowFormat *format = &copying->table->format, *old = &copying->old->format;
    size_t source = copying->handover->sources[plane], n_shared = MIN(format->width, old->width);
    size_t count = format->sizes[plane] / sizeof(float), old_count = old->sizes[source] / sizeof(float);
    float *state = (float *)(copy->planes + format->offsets[plane]);
    const float *old_state = (const float *)(row->planes + old->offsets[source]);
    if (count == 1) {
        *state = mean_of(old_state, MIN(old_count, n_shared));
        return;
    }
    for (size_t i = 0; i < n_shared; i++)
        state[i] = old_state[MIN(i, old_count - 1)];
    float start = copying->handover->starts_from_mean >> plane & 1 ? mean_of(old_state, old_count)
                  : plane == 1 && copy->n_updates                  ? copying->handover->start
                                                                   : 0;
    for (size_t i = n_shared; i < count; i++)
        state[i] = start;
}

/* A table that had no limit does not know which rows were used last, and takes the least updated for the
 * oldest.
 */
static uint32_t guess_tick(PsTable *table, const PsRow *row)
{
    uint32_t tick = MIN(row->n_updates, MAX_GUESSED_TICK);
    if (tick > table->tick)
        table->tick = tick;
    return tick;
}

/* `copy` is all zeros, which is an optimizer's fresh state. */
static PsStatus copy_row(const PsCopying *copying, PsRow *copy, const PsRow *row, PsMoment now,
                         PsError *error)
{
    const PsRowFormat *format = &copying->table->format, *old = &copying->old->format;
    const PsHandover *handover = copying->handover;
    copy->id = row->id;
    copy->stamp = row->stamp;
    copy->n_updates = handover->keeps_updates ? row->n_updates : 0;
    row_mark_used(format, copy, now, old->tick_at ? 0 : guess_tick(copying->table, row));
    for (size_t i = 1; i < format->n_planes; i++) {
        size_t source = handover->sources[i];
        if (source && format->sizes[i] == old->sizes[source])
            copy_values(copy->planes + format->offsets[i], row->planes + old->offsets[source],
                        format->sizes[i]);
        else if (source)
            copy_state(copying, i, copy, row);
    }
    return copy_row_values(copying, copy, row, error);
}

/* ---- From memory to memory ---- */

static PsStatus copy_run(const PsCopying *copying, uint32_t first, PsError *error)
{
    PsTable *table = copying->table, *old = copying->old;
    unsigned stripe = slabs_stripe_of(&old->slabs, first);
    LOCK(&old->stripes[stripe].lock);
    PsMoment now = table_now(old);
    uint32_t end = MIN(slabs_run_end(&old->slabs, first), old->stripes[stripe].next);
    for (uint32_t place = first, number = 0; place < end; place++) {
        const PsRow *row = table_row(old, place);
        TRY(slabs_add(&table->slabs, stripe, &table->stripes[stripe].next, &number, error));
        if (!row->stamp) {
            table_row(table, number)->n_updates = row->n_updates; /* the next vacant place */
            continue;
        }
        TRY(copy_row(copying, table_row(table, number), row, now, error));
        PsProbe probe = probe_of(table, row->id, 0);
        TRY(table_reserve_cell(table, probe, error));
        segment_insert(segment_of(table, probe), (PsCell){probe.tag, number});
    }
    return PS_OK;
}

static PsStatus reserve_rows(PsTable *table, uint64_t n_rows, uint64_t n_places, PsError *error)
{
    if (budget_check(table->charge.budget, n_places * table->slabs.row_size + n_rows * SEGMENT_BYTES_PER_ROW,
                     error) != PS_OK)
        return error_prefix(error, "no room for the altered rows beside the old ones");
    return table_reserve(table, n_rows, error);
}

static PsStatus copy_places(const PsCopying *copying, PsError *error)
{
    PsTable *table = copying->table, *old = copying->old;
    slabs_number_like(&table->slabs, &old->slabs);
    TRY(reserve_rows(table, old->n_rows, old->n_places, error));
    TRY(charge_add(&table->charge, old->n_places * table->slabs.row_size, error));
    table->n_rows = old->n_rows;
    table->n_places = old->n_places;
    for (size_t i = 0; i < N_STRIPES; i++) {
        table->stripes[i].vacant = old->stripes[i].vacant;
        table->stripes[i].n_vacant = old->stripes[i].n_vacant;
    }
    for (uint32_t first = 1, end = old->slabs.end; first < end; first = slabs_run_end(&old->slabs, first)) {
        TRY(copy_run(copying, first, error));
        slabs_prepare_pages(&table->slabs);
        TRY(handover_go_on(copying->handover, error));
    }
    return PS_OK;
}

/* ---- With a cache on either side ---- */

/* The location that a row of the old table gets in the new one's log. */
static uint32_t location_of(const PsTable *old, uint32_t number)
{
    return number_is_cold(old, number) ? old->slabs.end + (number - COLD) : number;
}

static void copy_to_disk(PsTable *old, void *call, uint32_t number, PsRow *row, PsMoment now)
{
    PsCopying *copying = call;
    memset(copying->row, 0, copying->table->format.size);
    if (copy_row(copying, copying->row, row, now, &copying->failure) == PS_OK)
        spill_put(copying->table->cache->spill, location_of(old, number), copying->row,
                  epoch_of_stamp(row->stamp, now.epoch));
}

static void copy_to_memory(PsTable *old, void *call, uint32_t number, PsRow *row, PsMoment now)
{
    PsCopying *copying = call;
    PsTable *table = copying->table;
    PsProbe probe = probe_of(table, row->id, 0);
    if (table_add(table, probe, row->id, &number, &copying->failure) == PS_OK)
        copy_row(copying, table_row(table, number), row, now, &copying->failure);
    stripe_count(table, &table->stripes[probe.segment / N_SEGMENTS]);
}

static PsStatus end_stretch(PsCopying *copying, PsError *error)
{
    if (copying->failure.status != PS_OK)
        return error_pass(error, &copying->failure);
    slabs_prepare_pages(&copying->table->slabs);
    if (copying->table->cache)
        TRY(spill_flush(copying->table->cache->spill, error));
    return handover_go_on(copying->handover, error);
}

/* By rising number. */
static PsStatus copy_each(PsCopying *copying, PsRowVisitor *copy, PsError *error)
{
    PsTable *old = copying->old;
    for (uint32_t first = 1; first < old->slabs.end;) {
        first = table_visit_run(old, first, copy, copying);
        TRY(end_stretch(copying, error));
    }
    for (uint32_t position = old->cold_bit; position;) {
        TRY(table_visit_chunk(old, &position, NULL, copy, copying, error));
        TRY(end_stretch(copying, error));
    }
    return PS_OK;
}

static PsStatus spill_rows(PsCopying *copying, PsError *error)
{
    PsTable *old = copying->old;
    PsCache *cache = copying->table->cache;
    uint64_t end = table_count_numbers(old);
    TRY(table_check_row_count(end > SPILL_END - SPILL_END / 16 ? end : old->n_rows, error));
    /* The gaps among the old numbers take space too, until compaction has closed them. */
    uint64_t n_records =
        old->n_places +
        (old->cache ? table_cache_stats(old).space / spill_record_size(old->cache->spill) : 0);
    if (spill_directory_check_room(cache->directory, n_records * spill_record_size(cache->spill), true,
                                   error) != PS_OK)
        return error_prefix(error, "no room for the altered rows");
    TRY(table_split(old, error));
    spill_count_rows(cache->spill, (int64_t)old->n_rows);
    g_autofree PsRow *row = g_malloc(copying->table->format.size);
    copying->row = row;
    return copy_each(copying, copy_to_disk, error);
}

/* ---- Preparing ---- */

static PsStatus copy_rows(PsTable *table, PsTable *old, const PsHandover *handover, PsError *error)
{
    table->salt = old->salt;
    table->had_cache = old->cache || old->had_cache;
    table->tick = old->format.tick_at ? old->tick : 0;
    g_autofree float *scratch = g_new(float, MAX(table->format.width, old->format.width));
    PsCopying copying = {.table = table, .old = old, .handover = handover, .scratch = scratch};
    if (table->cache)
        return spill_rows(&copying, error);
    if (!old->cache)
        return copy_places(&copying, error);
    TRY(reserve_rows(table, old->n_rows, old->n_rows, error));
    return copy_each(&copying, copy_to_memory, error);
}

/* The new cache stays empty until the old table's rows have left the memory. */
static PsStatus check_cache(const PsTable *table, const PsTable *old, PsError *error)
{
    size_t size = table->cache->capacity * table->slabs.row_size,
           freed = table_n_charged_places(old) * old->slabs.row_size;
    if (budget_check(table->charge.budget, size - MIN(freed, size), error) != PS_OK)
        return error_prefix(error, "no room for its cache");
    return PS_OK;
}

/* Memory goes back to the system only from a cache that is empty. */
static bool shrinks_cache(const PsTable *table, const PsTable *old)
{
    return table->cache && old->cache && table->cache->capacity < MIN(old->cache->capacity, old->n_places);
}

PsStatus table_prepare(PsTable *table, PsTable *old, const PsHandover *handover, PsError *error)
{
    bool keeps_expiry = table->definition->expire_steps == old->definition->expire_steps &&
                        table->definition->expire_seconds == old->definition->expire_seconds;
    if (table->cache) {
        TRY(check_cache(table, old, error));
        cache_pause(table->cache);
    }
    if (old->cache)
        cache_pause(old->cache);
    /* A longer expiry must not bring back the rows that have expired, and are not freed yet. */
    if (old->format.expires && !handover->has_expired && !(handover->moves && keeps_expiry))
        TRY(table_expire_all(old, error));
    if (!handover->moves)
        return copy_rows(table, old, handover, error);
    return shrinks_cache(table, old) ? table_spill_idle_rows(old, handover, error) : PS_OK;
}

void table_resume(PsTable *old)
{
    if (old->cache)
        cache_resume(old->cache);
}

/* ---- Inheriting ---- */

#define EXCHANGE(a, b)             \
    do {                           \
        __typeof__(a) first = (a); \
        (a) = (b);                 \
        (b) = first;               \
    } while (0)

static void inherit_index(PsTable *table, PsTable *old)
{
    for (size_t i = 0; i < N_STRIPES; i++) {
        EXCHANGE(table->stripes[i].segments, old->stripes[i].segments);
        for (PsSegment *segment = table->stripes[i].segments;
             segment < table->stripes[i].segments + N_SEGMENTS; segment++)
            for (uint32_t at = 0; at < segment->n_cells; at++)
                if (segment->cells[at].row)
                    segment->cells[at].row = COLD | location_of(old, segment->cells[at].row);
    }
    EXCHANGE(table->arena.open, old->arena.open);
    EXCHANGE(table->arena.charged_ahead, old->arena.charged_ahead);
    EXCHANGE(table->index_charge.bytes, old->index_charge.bytes);
    table->n_rows = old->n_rows;
    table_count_places(old, 0, 0);
    charge_force(&table->charge, spill_fixed_size(table->cache->spill));
}

/* For the table that goes on, once it has the new definition. */
static void start_cache(PsTable *table)
{
    table->cache->capacity = table_cache_capacity(table, table->definition->cache_bytes);
    table_count_places(table, table->n_places, table->cache->capacity);
    /* Rows may move before its tracker knows of a standby, and the lists would lack those. */
    for (size_t i = 0; i < N_STRIPES; i++)
        write_list_clear(&table->stripes[i].written, &table->charge);
    cache_resume(table->cache);
}

static void inherit_counts(PsTable *table, PsTable *old)
{
    table->has_caught_up = true;
    table->n_unadmitted = old->n_unadmitted;
    table->n_expired = old->n_expired;
    table->n_evicted = old->n_evicted;
    table->n_reads = old->n_reads;
    table->n_misses = old->n_misses;
    table->n_writes = old->n_writes;
}

static void exchange_definitions(PsTable *a, PsTable *b)
{
    EXCHANGE(a->definition, b->definition);
    EXCHANGE(a->tracker, b->tracker);
    EXCHANGE(a->format.initializer, b->format.initializer);
    EXCHANGE(a->max_rows, b->max_rows);
}

void table_inherit(PsTable *table, PsTable *old, const PsHandover *handover)
{
    /* The table that goes on, which after a move is the old one, keeps the counts unless their size changes.
     */
    bool keeps_counts = table->definition->admit_memory == old->definition->admit_memory;
    if (keeps_counts != handover->moves)
        EXCHANGE(table->admission, old->admission);
    if (handover->moves && shrinks_cache(table, old))
        table_empty_cache(old);
    if (handover->moves)
        exchange_definitions(table, old);
    else
        inherit_counts(table, old);
    if (table->cache && !handover->moves)
        inherit_index(table, old);
    if (table->cache)
        start_cache(handover->moves ? old : table);
}
