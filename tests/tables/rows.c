#include "tables/rows.h"

PsVariable *table_with(PsClient *client, const char *name, size_t width, const PsSpec *spec)
{
    PsVariable *table = NULL;
    CHECK_OK(ps_declare_table(client, name, width, spec, &table));
    return table;
}

const PsInfo *info_of(PsClient *client, const char *name)
{
    PsVariable *table = NULL;
    CHECK_OK(ps_open(client, name, &table));
    return ps_info(table);
}

int64_t *range(int64_t first, size_t count)
{
    int64_t *ids = g_new(int64_t, count);
    for (size_t i = 0; i < count; i++)
        ids[i] = first + (int64_t)i;
    return ids;
}

static void write_range(__typeof__(ps_send_rows) *call, PsVariable *table, int64_t first, size_t count,
                        float value)
{
    g_autofree int64_t *ids = range(first, count);
    g_autofree float *rows = floats_new(count * ps_info(table)->width, value);
    PsFuture *future = NULL;
    CHECK_OK(call(table, ids, count, rows, detached(&future)));
    CHECK_OK(finish(future));
}

void send_range(PsVariable *table, int64_t first, size_t count, float gradient)
{
    write_range(ps_send_rows, table, first, count, gradient);
}

void assign_range(PsVariable *table, int64_t first, size_t count, float value)
{
    write_range(ps_assign_rows, table, first, count, value);
}

void delete_range(PsVariable *table, int64_t first, size_t count)
{
    g_autofree int64_t *ids = range(first, count);
    PsFuture *future = NULL;
    CHECK_OK(ps_delete_rows(table, ids, count, detached(&future)));
    CHECK_OK(finish(future));
}

static void look_up(PsVariable *table, int64_t first, size_t count, float *rows, bool *found)
{
    g_autofree int64_t *ids = range(first, count);
    PsFuture *future = NULL;
    PsCallOptions options = *detached(&future);
    options.found = found;
    CHECK_OK(ps_prefetch(table, ids, count, rows, &options));
    CHECK_OK(finish(future));
}

float *read_range(PsVariable *table, int64_t first, size_t count)
{
    float *rows = floats_new(count * ps_info(table)->width, -12345);
    look_up(table, first, count, rows, NULL);
    return rows;
}

size_t count_found(PsVariable *table, int64_t first, size_t count)
{
    g_autofree float *rows = g_new(float, count *ps_info(table)->width);
    g_autofree bool *found = g_new0(bool, count);
    look_up(table, first, count, rows, found);
    size_t n_found = 0;
    for (size_t i = 0; i < count; i++)
        n_found += found[i];
    return n_found;
}
