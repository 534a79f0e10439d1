/* Handing a table's rows over to the table that it is altered to.
 *
 * If a row lies the same in both, the two tables only exchange their definitions. Otherwise every row is
 * copied, and keeps its number, since that is a scan's position. For this the new table takes the old one's
 * salt and lengths of runs, and adds a place for each of the old one's in the order of their numbers, whether
 * that has a row or is vacant. The salt also keeps ids in the stripes that waiting gradients have noted.
 *
 * No other thread has the new table, so it is not locked. The old one is only read by others, and is locked
 * for one run at a time. */
#include "server/store/table/table_private.h"

#define MAX_GUESSED_TICK (1u << 29) /* ticks wrap around, so they must lie well within 2^31 of each other */

typedef struct {
    PsTable *table, *old;
    const PsHandover *handover;
    float *scratch; /* for the wider of the two rows */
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

static PsStatus copy_rows(PsTable *table, PsTable *old, const PsHandover *handover, PsError *error)
{
    table->salt = old->salt;
    slabs_number_like(&table->slabs, &old->slabs);
    table->tick = old->format.tick_at ? old->tick : 0;
    table->n_rows = old->n_rows;
    table->n_places = old->n_places;
    size_t size = table->n_places * table->slabs.row_size;
    if (budget_check(table->charge.budget, size + table->n_rows * SEGMENT_BYTES_PER_ROW, error) != PS_OK)
        return error_prefix(error, "no room for the altered rows beside the old ones");
    TRY(table_expect(table, table->n_rows, error));
    TRY(charge_add(&table->charge, size, error));

    g_autofree float *scratch = g_new(float, MAX(table->format.width, old->format.width));
    PsCopying copying = {.table = table, .old = old, .handover = handover, .scratch = scratch};
    for (uint32_t first = 1, end = old->slabs.end; first < end; first = slabs_run_end(&old->slabs, first)) {
        TRY(copy_run(&copying, first, error));
        slabs_prepare_pages(&table->slabs);
        TRY(handover_go_on(handover, error));
    }
    return PS_OK;
}

PsStatus table_prepare(PsTable *table, PsTable *old, const PsHandover *handover, PsError *error)
{
    bool keeps_expiry = table->definition->expire_steps == old->definition->expire_steps &&
                        table->definition->expire_seconds == old->definition->expire_seconds;
    /* A longer expiry must not bring back the rows that have expired, and are not freed yet. */
    if (old->format.expires && !handover->has_expired && !(handover->moves && keeps_expiry))
        table_expire_all(old);
    return handover->moves ? PS_OK : copy_rows(table, old, handover, error);
}

#define EXCHANGE(a, b)             \
    do {                           \
        __typeof__(a) first = (a); \
        (a) = (b);                 \
        (b) = first;               \
    } while (0)

static void inherit_counts(PsTable *table, PsTable *old)
{
    for (size_t i = 0; i < N_STRIPES; i++) {
        table->stripes[i].vacant = old->stripes[i].vacant;
        table->stripes[i].n_vacant = old->stripes[i].n_vacant;
    }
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
    if (handover->moves)
        exchange_definitions(table, old);
    else
        inherit_counts(table, old);
}
