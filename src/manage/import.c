#include "manage/import.h"

#include <math.h>

#include "client/api/declare.h"
#include "manage/import_review.h"
#include "manage/loader.h"
#include "manage/progress.h"

#define MAX_FLOAT16 65504 /* every float dtype reaches that far */

PsStatus import_open(PsModelReader *model, const char *path, const PsImportOptions *options, PsError *error)
{
    TRY(model_open(model, path, error));
    for (const char *const *tie = options->ties; tie && *tie; tie++) {
        g_auto(GStrv) names = g_strsplit(*tie, "=", 2);
        if (g_strv_length(names) < 2)
            return error_set(error, PS_INVALID, "a tie is NAME=TENSOR, not '%s'", *tie);
        if (model_tie(model, names[0], names[1], error) != PS_OK)
            return error_prefix(error, "--tie %s", *tie);
    }
    if (!options->as_is)
        model_tie_as_noted(model);
    return PS_OK;
}

static bool overflows(double value, PsDtype dtype)
{
    uint8_t element[sizeof(double)];
    dtype_store_float(dtype, element, value);
    return isfinite(value) && !isfinite(dtype_load_float(dtype, element));
}

/* Reads the tensor's elements `first` and on, and fails for one that the variable cannot hold. */
static PsStatus check_values(const PsImportItem *item, uint64_t first, size_t count, PsError *error)
{
    const PsDefinition *definition = &item->definition;
    PsDtype from = item->values->entry->dtype, to = definition->dtype;
    g_autofree uint8_t *elements = g_malloc_n(count, dtypes[from].size);
    TRY(model_read(item->values, first, count, elements, error));
    for (size_t i = 0; (from != to || *definition->optimizer) && i < count; i++) {
        double value = from == PS_FLOAT32 ? ((const float *)elements)[i]
                                          : dtype_load_float(from, elements + i * dtypes[from].size);
        if (fabs(value) <= MAX_FLOAT16)
            continue;
        if (*definition->optimizer && !isfinite(value))
            return error_set(error, PS_NOT_FINITE, "element %" PRIu64 " of tensor '%s' is NaN or infinite",
                             first + i, item->values->name);
        if (overflows(value, to))
            return error_set(error, PS_NOT_FINITE,
                             "element %" PRIu64 " of tensor '%s' is %g, too large for %s", first + i,
                             item->values->name, value, dtypes[to].name);
    }
    return PS_OK;
}

/* Fills the batch's values from the tensor's elements `first` and on. */
static PsStatus read_values(const PsImportItem *item, uint64_t first, size_t count, PsBatch *batch,
                            PsError *error)
{
    PsDtype from = item->values->entry->dtype, to = item->definition.dtype;
    g_autofree uint8_t *raw = from == to ? NULL : g_malloc_n(count, dtypes[from].size);
    TRY(model_read(item->values, first, count, raw ?: batch->planes[0], error));
    for (size_t i = 0; raw && i < count; i++)
        dtype_store_float(to, batch->planes[0] + i * dtypes[to].size,
                          dtype_load_float(from, raw + i * dtypes[from].size));
    batch->sizes[0] = count * dtypes[to].size;
    return PS_OK;
}

/* Writes the item's values to its variable, or only checks them. */
static PsStatus stream(const PsImportItem *item, bool writes, PsProgressBar *bar, PsError *error)
{
    const PsDefinition *definition = &item->definition;
    const PsTensorEntry *tensor = item->values->entry;
    size_t width = definition->width,
           n_keys = width ? (size_t)tensor->shape[0] : definition_n_blocks(definition);
    g_autofree PsBatch *batch = batch_new(definition, NULL);
    batch->updates = NULL;
    for (size_t key = 0; key < n_keys; key += batch->n_keys) {
        batch->n_keys = MIN(batch->capacity, n_keys - key);
        for (size_t i = 0; i < batch->n_keys; i++)
            batch->keys[i] = (int64_t)(key + i);
        if (item->ids)
            TRY(model_read(item->ids, key, batch->n_keys, batch->keys, error));
        uint64_t first = key * (width ?: BLOCK_ELEMENTS);
        size_t count = width ? batch->n_keys * width : definition_block_elements(definition, (uint32_t)key);
        if (writes)
            TRY(read_values(item, first, count, batch, error) ?: loader_write(item->variable, batch, error));
        else
            TRY(check_values(item, first, count, error));
        progress_add(bar, count * dtypes[tensor->dtype].size);
    }
    return PS_OK;
}

/* Those with an optimizer come first: only a shard can tell that --optimizer is wrong. */
static PsStatus declare_new(const PsImportPlan *plan, PsError *error)
{
    size_t n_created = 0;
    for (int plain = 0; plain < 2; plain++) {
        for (size_t i = 0; i < plan->items->len; i++) {
            PsImportItem *item = plan->items->pdata[i];
            if (item->variable || (!plain && !*item->definition.optimizer))
                continue;
            if (client_declare(plan->client, &item->definition, &item->variable, error) != PS_OK)
                return n_created ? error_prefix(error,
                                                "nothing was imported, but the job has %zu new variables "
                                                "without the file's values",
                                                n_created)
                                 : error->status;
            n_created++;
        }
    }
    return PS_OK;
}

/* No value changes before all are checked, and all variables exist. */
static PsStatus carry_out(const PsImportPlan *plan, PsError *error)
{
    PsImportItem **items = (PsImportItem **)plan->items->pdata;
    g_auto(PsProgressBar) bar = {"import"};
    for (size_t i = 0; i < plan->items->len; i++)
        bar.total += 2 * items[i]->values->entry->size;
    for (size_t i = 0; i < plan->items->len; i++)
        TRY(stream(items[i], false, &bar, error));
    TRY(declare_new(plan, error));
    for (size_t i = 0; i < plan->items->len; i++)
        if (stream(items[i], true, &bar, error) != PS_OK)
            return error_prefix(error, "the job has only part of the file, %zu of %u variables", i,
                                plan->items->len);
    return PS_OK;
}

PsStatus import_run(PsClient *client, const PsModelReader *model, const PsImportOptions *options,
                    size_t *n_variablesp, PsError *error)
{
    g_auto(PsImportPlan) plan = {.client = client, .model = model, .optimizer = options->optimizer};
    TRY(import_plan_make(&plan, error));
    if (!options->as_is)
        TRY(import_review_names(&plan, error));
    TRY(carry_out(&plan, error));
    *n_variablesp = plan.items->len;
    return import_review_outcome(&plan, error);
}
