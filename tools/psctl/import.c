/* psctl import */
#include <math.h>
#include <stdio.h>

#include "psctl/command.h"
#include "psctl/loader.h"
#include "psctl/model_file.h"
#include "psctl/progress.h"

static char *optimizer;

static const GOptionEntry flags[] = {
    {"optimizer", 0, 0, G_OPTION_ARG_FILENAME, &optimizer,
     "For the float variables that it creates (an export's own, or none)", "SPEC"},
    {NULL},
};

/* One variable of the file. */
typedef struct {
    PsDefinition definition;
    const PsTensorEntry *values;
    const PsTensorEntry *ids; /* without them, a table's rows are numbered from 0 */
} PsItem;

typedef struct {
    PsClient *client;
    PsFile file;
    uint64_t header_size;
    GArray *tensors, *items;
    GHashTable *metadata;
    PsProgressBar bar;
} PsImport;

static const char *metadata_of(const PsImport *import, const char *key, const char *name)
{
    g_autofree char *full = model_key(key, name);
    return g_hash_table_lookup(import->metadata, full);
}

/* The table that an export wrote this tensor for, or NULL. */
static char *table_of(const PsImport *import, const PsTensorEntry *tensor, const char *suffix)
{
    if (!g_str_has_suffix(tensor->name, suffix))
        return NULL;
    g_autofree char *name = g_strndup(tensor->name, strlen(tensor->name) - strlen(suffix));
    return metadata_of(import, "init", name) ? g_steal_pointer(&name) : NULL;
}

static PsStatus find_ids(const PsImport *import, const char *table, PsItem *item, PsError *error)
{
    g_autofree char *name = g_strconcat(table, IDS_SUFFIX, NULL);
    for (size_t i = 0; i < import->tensors->len; i++)
        if (g_str_equal(g_array_index(import->tensors, PsTensorEntry, i).name, name))
            item->ids = &g_array_index(import->tensors, PsTensorEntry, i);
    if (!item->ids || item->ids->dtype != PS_INT64 || item->ids->n_dims != 1 || item->values->n_dims != 2 ||
        item->ids->shape[0] != item->values->shape[0] || !item->values->shape[1])
        return error_set(error, PS_CORRUPT, "table '%s' needs an int64 id for each of its rows", table);
    return PS_OK;
}

static PsStatus define_new(const PsImport *import, const char *name, PsItem *item, PsError *error)
{
    const PsTensorEntry *tensor = item->values;
    const char *exported = metadata_of(import, "optimizer", name);
    bool is_float = !dtypes[tensor->dtype].integer;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = is_float ? optimizer ?: exported : NULL;
    spec.init = metadata_of(import, "init", name);
    spec.seed = g_ascii_strtoull(metadata_of(import, "seed", name) ?: "0", NULL, 10);
    bool widens = (spec.optimizer && *spec.optimizer) || item->ids ||
                  (is_float && !exported && tensor->dtype != PS_FLOAT64);
    spec.dtype = widens ? PS_FLOAT32 : tensor->dtype;
    return definition_init(&item->definition, name, tensor->shape, item->ids ? 0 : tensor->n_dims,
                           item->ids ? tensor->shape[1] : 0, &spec, error);
}

static PsStatus check_fits(const PsItem *item, PsError *error)
{
    const PsDefinition *definition = &item->definition;
    const PsTensorEntry *tensor = item->values;
    bool fits = definition->width
                    ? tensor->n_dims == 2 && (size_t)tensor->shape[1] == definition->width
                    : !item->ids && tensor->n_dims == definition->n_dims &&
                          memcmp(tensor->shape, definition->shape, tensor->n_dims * sizeof(int64_t)) == 0;
    if (fits && (tensor->dtype == definition->dtype ||
                 (!dtypes[tensor->dtype].integer && !dtypes[definition->dtype].integer)))
        return PS_OK;
    PsDefinition in_file = {.dtype = tensor->dtype, .n_dims = tensor->n_dims};
    memcpy(in_file.shape, tensor->shape, sizeof in_file.shape);
    g_autofree char *here = definition_describe(definition), *there = definition_describe(&in_file);
    return error_set(error, PS_CONFLICT, "variable '%s' is %s, but the file has %s", definition->name, here,
                     there);
}

static PsStatus plan(PsImport *import, const PsTensorEntry *tensor, PsError *error)
{
    g_autofree char *ids_of = table_of(import, tensor, IDS_SUFFIX),
                    *table = table_of(import, tensor, VALUES_SUFFIX);
    if (ids_of)
        return PS_OK;
    PsItem item = {.values = tensor};
    if (table)
        TRY(find_ids(import, table, &item, error));
    PsVariable *existing = NULL;
    if (checked(ps_open(import->client, table ?: tensor->name, &existing), error) == PS_OK)
        item.definition = existing->description->definition;
    else
        TRY(error->status == PS_NOT_FOUND ? define_new(import, table ?: tensor->name, &item, error)
                                          : error->status);
    TRY(check_fits(&item, error));
    g_array_append_val(import->items, item);
    import->bar.total += 2 * tensor->size;
    return PS_OK;
}

/* Fills the batch's values from the tensor's elements `first` and on. */
static PsStatus read_values(PsImport *import, const PsItem *item, uint64_t first, size_t count,
                            PsBatch *batch, PsError *error)
{
    PsDtype from = item->values->dtype, to = item->definition.dtype;
    g_autofree uint8_t *raw = from == to ? NULL : g_malloc_n(count, dtypes[from].size);
    TRY(file_read(&import->file, import->header_size + item->values->offset + first * dtypes[from].size,
                  raw ?: batch->planes[0], count * dtypes[from].size, error));
    for (size_t i = 0; raw && i < count; i++)
        dtype_store_float(to, batch->planes[0] + i * dtypes[to].size,
                          dtype_load_float(from, raw + i * dtypes[from].size));
    for (size_t i = 0; *item->definition.optimizer && i < count; i++)
        if (!isfinite(((const float *)batch->planes[0])[i]))
            return error_set(error, PS_NOT_FINITE, "element %" PRIu64 " of tensor '%s' is NaN or infinite",
                             first + i, item->values->name);
    batch->sizes[0] = count * dtypes[to].size;
    progress_add(&import->bar, count * dtypes[from].size);
    return PS_OK;
}

/* Without a variable, it only checks the values. */
static PsStatus stream(PsImport *import, const PsItem *item, PsVariable *variable, PsError *error)
{
    const PsDefinition *definition = &item->definition;
    size_t width = definition->width,
           n_keys = width ? (size_t)item->values->shape[0] : definition_n_blocks(definition);
    g_autofree PsBatch *batch = batch_new(definition, NULL);
    batch->updates = NULL;
    for (size_t key = 0; key < n_keys; key += batch->n_keys) {
        batch->n_keys = MIN(batch->capacity, n_keys - key);
        for (size_t i = 0; i < batch->n_keys; i++)
            batch->keys[i] = (int64_t)(key + i);
        if (item->ids)
            TRY(file_read(&import->file, import->header_size + item->ids->offset + key * sizeof(int64_t),
                          batch->keys, batch->n_keys * sizeof(int64_t), error));
        TRY(read_values(import, item, key * (width ?: BLOCK_ELEMENTS),
                        width ? batch->n_keys * width : definition_block_elements(definition, (uint32_t)key),
                        batch, error));
        if (variable)
            TRY(loader_write(variable, batch, error));
    }
    return PS_OK;
}

/* The whole file is checked before anything changes. */
static PsStatus import_file(PsImport *import, PsInvocation *invocation, PsError *error)
{
    TRY(file_open(&import->file, invocation->arguments[0], error));
    TRY(safetensors_read_header(&import->file, import->tensors, import->metadata, &import->header_size,
                                error));
    TRY(invocation_connect(invocation, error));
    import->client = invocation->client;
    for (size_t i = 0; i < import->tensors->len; i++)
        TRY(plan(import, &g_array_index(import->tensors, PsTensorEntry, i), error));
    const PsItem *items = (const PsItem *)import->items->data;
    for (size_t i = 0; i < import->items->len; i++)
        TRY(stream(import, &items[i], NULL, error));
    for (size_t i = 0; i < import->items->len; i++) {
        PsVariable *variable = NULL;
        TRY(client_declare(import->client, &items[i].definition, &variable, error));
        TRY(stream(import, &items[i], variable, error));
    }
    return PS_OK;
}

static PsStatus run(PsInvocation *invocation, PsError *error)
{
    g_autoptr(GArray) tensors = tensors_new(), items = g_array_new(false, false, sizeof(PsItem));
    g_autoptr(GHashTable) metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    PsImport import = {
        .file = FILE_CLOSED, .tensors = tensors, .items = items, .metadata = metadata, .bar = {"import"}};
    PsStatus status = import_file(&import, invocation, error);
    progress_end(&import.bar);
    file_close(&import.file);
    if (status == PS_OK && invocation->json)
        printf("{\"variables\": %u}\n", items->len);
    return status;
}

const PsCommand command_import = {
    "import", "FILE.safetensors", "Set variables from a file, creating those that are missing", 1, 1, flags,
    run};
