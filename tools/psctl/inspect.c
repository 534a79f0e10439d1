/* psctl inspect */
#include <stdio.h>

#include "psctl/command.h"
#include "psctl/output.h"

static JsonObject *spread_to_json(const PsSpread *spread)
{
    JsonObject *object = json_object_new();
    json_object_set_double_member(object, "min", spread->min);
    json_object_set_double_member(object, "p10", spread->p10);
    json_object_set_double_member(object, "median", spread->median);
    json_object_set_double_member(object, "p90", spread->p90);
    json_object_set_double_member(object, "p99", spread->p99);
    json_object_set_double_member(object, "max", spread->max);
    return object;
}

static double miss_rate(const PsInspection *found)
{
    return found->reads ? (double)found->misses / (double)found->reads : 0;
}

static JsonObject *to_json(const PsInspection *found)
{
    JsonObject *object = json_object_new();
    json_object_set_int_member(object, "rows", (gint64)found->rows);
    JsonArray *top = json_array_new();
    for (size_t i = 0; i < found->n_top; i++) {
        JsonObject *row = json_object_new();
        json_object_set_int_member(row, "id", found->top_ids[i]);
        json_object_set_int_member(row, "updates", (gint64)found->top_updates[i]);
        json_array_add_object_element(top, row);
    }
    json_object_set_array_member(object, "most_updated", top);
    json_object_set_string_member(object, "age_unit", *found->age_unit ? found->age_unit : NULL);
    json_object_set_object_member(object, "ages", *found->age_unit ? spread_to_json(&found->ages) : NULL);
    json_object_set_object_member(object, "norms", spread_to_json(&found->norms));
    json_object_set_int_member(object, "not_finite", (gint64)found->not_finite);
    json_object_set_int_member(object, "reads", (gint64)found->reads);
    json_object_set_int_member(object, "misses", (gint64)found->misses);
    json_object_set_double_member(object, "miss_rate", miss_rate(found));
    json_object_set_int_member(object, "writes", (gint64)found->writes);
    return object;
}

static void add_spread(GString *lines, const PsSpread *spread, int digits)
{
    const double numbers[] = {spread->min, spread->p10, spread->median,
                              spread->p90, spread->p99, spread->max};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        g_string_append_printf(lines, "\t%.*g", digits, numbers[i]);
    g_string_append_c(lines, '\n');
}

static void print_spreads(const PsInspection *found)
{
    g_autoptr(GString) lines = g_string_new("\tMIN\t10%\t50%\t90%\t99%\tMAX\nnorm");
    add_spread(lines, &found->norms, 3);
    if (*found->age_unit) {
        g_string_append_printf(lines, "age in %s", found->age_unit);
        add_spread(lines, &found->ages, 10);
    }
    putchar('\n');
    output_columns(lines->str);
    if (!*found->age_unit)
        puts("Only a table with an expiry or a row limit keeps the ages of its rows.");
}

static void print_top(const PsInspection *found)
{
    g_autoptr(GString) lines = g_string_new("MOST UPDATED ID\tUPDATES\n");
    for (size_t i = 0; i < found->n_top; i++)
        g_string_append_printf(lines, "%" PRId64 "\t%" PRIu64 "\n", found->top_ids[i], found->top_updates[i]);
    putchar('\n');
    output_columns(lines->str);
}

static PsStatus inspect(PsInvocation *invocation, PsError *error)
{
    PsVariable *table = NULL;
    PsInspection found = PS_INSPECTION_INIT;
    TRY(invocation_open(invocation, invocation->arguments[0], &table, error));
    TRY(checked(ps_inspect(table, &found), error));
    if (invocation->json) {
        output_object(to_json(&found));
        return PS_OK;
    }
    g_autofree char *text = definition_describe_whole(&table->description->definition);
    printf("%s\n%" PRIu64 " row%s", text, found.rows, found.rows == 1 ? "" : "s");
    if (found.not_finite)
        printf(", %" PRIu64 " of them with a NaN or an infinity", found.not_finite);
    printf("\nsince the shards started: %" PRIu64 " ids written, and %" PRIu64
           " read, of which %.1f%% had no row\n",
           found.writes, found.reads, 100 * miss_rate(&found));
    if (found.rows)
        print_spreads(&found);
    if (found.n_top)
        print_top(&found);
    return PS_OK;
}

const PsCommand command_inspect = {
    "inspect", "TABLE", "Show a table's rows: the most updated, their ages and norms, and misses", 1, 1,
    NULL,      inspect};
