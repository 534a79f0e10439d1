/* Moving a table's rows to a table with another row format.
 *
 * Every row keeps its number, since that is a scan's position. For this the new table takes the old one's
 * salt and lengths of runs, and adds a place for each of the old one's in the order of their numbers, whether
 * that has a row, has an expired row or is vacant.
 *
 * No other thread has the new table, so it is not locked. The old one is locked for one run at a time. */
#include "server/base/progress.h"
#include "server/store/table/table_private.h"

/* `copy` is all zeros, which is an optimizer's fresh state. */
static void convert_row(const PsRowFormat *format, PsRow *copy, const PsRowFormat *old, const PsRow *row,
                        bool has_expired)
{
    copy->id = row->id;
    copy->epoch = row->epoch;
    if (!has_expired) /* nobody has checked its values, and a checkpoint may still take it */
        copy_values(copy->planes, row->planes, format->sizes[0]);
    if (format->step_at)
        *row_stamp(copy, format->step_at) = *row_stamp(row, old->step_at);
    if (format->tick_at)
        *row_stamp(copy, format->tick_at) = *row_stamp(row, old->tick_at);
}

static PsStatus check_finite(const PsRowFormat *format, const PsRow *row, float *scratch, PsError *error)
{
    row_get(format, row, scratch);
    size_t at = vector_find_fault(scratch, format->width);
    if (at == format->width)
        return PS_OK;
    return error_set(error, PS_NOT_FINITE, "column %zu of id %" PRId64 " is NaN or infinite", at, row->id);
}

static PsStatus copy_run(PsTable *table, PsTable *old, uint32_t first, float *scratch, PsError *error)
{
    unsigned stripe = slabs_stripe_of(&old->slabs, first);
    LOCK(&old->stripes[stripe].lock);
    PsMoment now = table_now(old);
    uint32_t end = MIN(slabs_run_end(&old->slabs, first), old->stripes[stripe].next);
    for (uint32_t place = first, number = 0; place < end; place++) {
        const PsRow *row = table_row(old, place);
        TRY(slabs_add(&table->slabs, stripe, &table->stripes[stripe].next, &number, error));
        if (!row->epoch) {
            table_row(table, number)->n_updates = row->n_updates; /* the next vacant place */
            continue;
        }
        bool has_expired = row_has_expired(old, row, now);
        if (*table->definition->optimizer && !has_expired)
            TRY(check_finite(&old->format, row, scratch, error));
        convert_row(&table->format, table_row(table, number), &old->format, row, has_expired);
        PsProbe probe = probe_of(table, row->id, 0);
        TRY(table_reserve_cell(table, probe, error));
        segment_insert(segment_of(table, probe), (PsCell){probe.tag, number});
    }
    return PS_OK;
}

PsStatus table_copy(PsTable *table, PsTable *old, PsError *error)
{
    table->salt = old->salt;
    slabs_number_like(&table->slabs, &old->slabs);
    table->n_rows = old->n_rows;
    table->n_places = old->n_places;
    size_t size = table->n_places * table->slabs.row_size;
    TRY(budget_check(table->charge.budget, size + table->n_rows * SEGMENT_BYTES_PER_ROW, error));
    TRY(table_expect(table, table->n_rows, error));
    TRY(charge_add(&table->charge, size, error));

    g_autofree float *scratch = g_new(float, old->format.width);
    for (uint32_t first = 1, end = old->slabs.end; first < end; first = slabs_run_end(&old->slabs, first)) {
        TRY(copy_run(table, old, first, scratch, error));
        slabs_prepare_pages(&table->slabs);
        progress_note();
    }
    return PS_OK;
}

void table_inherit(PsTable *table, PsTable *old)
{
    for (size_t i = 0; i < N_STRIPES; i++) {
        table->stripes[i].vacant = old->stripes[i].vacant;
        table->stripes[i].n_vacant = old->stripes[i].n_vacant;
    }
    PsAdmission unused = table->admission;
    table->admission = old->admission;
    old->admission = unused;
    table->tick = old->tick;
    table->has_caught_up = old->has_caught_up;
    table->n_unadmitted = old->n_unadmitted;
    table->n_expired = old->n_expired;
    table->n_evicted = old->n_evicted;
}
