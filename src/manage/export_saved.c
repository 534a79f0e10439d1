/* A checkpoint is read twice. The first pass counts each table's rows, which fixes the layout of the file. */
#include "client/api/checkpoint_list.h"
#include "client/api/warnings.h"
#include "common/base/vector.h"
#include "manage/backup.h"
#include "manage/export.h"
#include "manage/source.h"
#include "server/checkpoint/format/files.h"

typedef struct {
    PsDefinition definition; /* with the optimizer as it was tuned */
    uint64_t n_rows;
    size_t number;
    size_t n_shards; /* that have it */
} PsExportedVariable;

typedef struct {
    GPtrArray *variables;
    GHashTable *by_name;
    PsModelWriter *writer; /* NULL in the first pass */

    const PsManifest *manifest; /* of the part at hand */
    const PsSavedVariable *saved;
    PsExportedVariable *variable; /* NULL for one that shard 0 lacks, since its declaration was cut short */
} PsSavedExport;

static PsStatus begin_variable(void *object, const PsSavedVariable *saved, PsError *error)
{
    PsSavedExport *export = object;
    export->saved = saved;
    if (!export->writer && export->manifest->shard.index == 0) {
        PsExportedVariable *variable = g_new(PsExportedVariable, 1);
        *variable = (PsExportedVariable){.definition = *saved->definition, .number = export->variables->len};
        g_strlcpy(variable->definition.optimizer, saved->tuned, sizeof variable->definition.optimizer);
        g_ptr_array_add(export->variables, variable);
        g_hash_table_insert(export->by_name, variable->definition.name, variable);
    }
    export->variable = g_hash_table_lookup(export->by_name, saved->definition->name);
    if (export->variable && export->variable->n_shards == export->manifest->shard.index)
        export->variable->n_shards++;
    const PsDefinition *definition = saved->definition;
    const PsPlane *values = &saved->layout->planes[0];
    if (export->variable && (!definitions_have_same_shape(definition, &export->variable->definition) ||
                             values->dtype != (definition->width ? definition->storage : definition->dtype) ||
                             values->columns != definition->width))
        return error_set(error, PS_CORRUPT, "%s: variable '%s' is not as shard 0 describes it",
                         export->manifest->directory, definition->name);
    return PS_OK;
}

static PsStatus write_rows(const PsSavedExport *export, const PsBatch *batch, PsError *error)
{
    const PsDefinition *definition = export->saved->definition;
    size_t count = batch->n_keys * definition->width;
    g_autofree float *wide = definition->storage == PS_BFLOAT16 ? g_new(float, count) : NULL;
    if (wide)
        vector_widen(wide, (const uint16_t *)batch->planes[0], count);
    return model_writer_put_rows(export->writer, export->variable->number, batch->keys,
                                 wide ?: (const float *)batch->planes[0], batch->n_keys, error);
}

static PsStatus take_batch(void *object, PsBatch *batch, PsError *error)
{
    PsSavedExport *export = object;
    if (!export->variable)
        return PS_OK;
    source_drop_expired(export->manifest, export->saved, batch);
    if (!export->writer) {
        export->variable->n_rows += export->saved->definition->width ? batch->n_keys : 0;
        return PS_OK;
    }
    if (export->saved->definition->width)
        return write_rows(export, batch, error);
    return model_writer_put_block(export->writer, export->variable->number, (uint32_t)batch->keys[0],
                                  batch->planes[0], batch->sizes[0], error);
}

static PsStatus read_all(PsSavedExport *export, const GPtrArray *chains, PsError *error)
{
    PsChainReader reader = {
        .begin = begin_variable, .sink = {.take = take_batch, .object = export}, .only_latest = true};
    for (size_t shard = 0; shard < chains->len; shard++) {
        export->manifest = source_manifest(chains, shard);
        TRY(chain_read(chains->pdata[shard], &reader, error));
    }
    return PS_OK;
}

/* In a stale or async run, each shard saves an instant of its own. */
static void note_step(PsModelWriter *writer, const GPtrArray *chains)
{
    int64_t lowest = INT64_MAX, highest = 0;
    for (size_t shard = 0; shard < chains->len; shard++) {
        uint64_t n_skipped = source_manifest(chains, shard)->n_skipped;
        if (n_skipped)
            api_warn("shard %zu had skipped %" PRIu64 " of the job's steps, so its values lack those", shard,
                     n_skipped);
        lowest = MIN(lowest, source_manifest(chains, shard)->step);
        highest = MAX(highest, source_manifest(chains, shard)->step);
    }
    if (lowest == highest)
        model_writer_set_step(writer, highest);
    else
        api_warn("the shards saved this checkpoint at steps from %" PRId64 " to %" PRId64, lowest, highest);
}

PsStatus export_from_directories(const PsCheckpointSource *origin, const char *path, PsExported *exported,
                                 PsError *error)
{
    g_auto(PsSource) source = {0};
    g_autoptr(GPtrArray) chains = NULL;
    TRY(source_open(&source, origin->directories, origin->job, error));
    TRY(source_choose(&source, origin->checkpoint, &chains, error));
    g_autoptr(GHashTable) latest = NULL;
    TRY(source_reconcile(chains, &latest, error));

    g_autoptr(GPtrArray) variables = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) by_name = g_hash_table_new(g_str_hash, g_str_equal);
    PsSavedExport export = {.variables = variables, .by_name = by_name};
    TRY(read_all(&export, chains, error));

    g_autoptr(PsModelWriter) writer = export.writer = model_writer_new(path);
    for (size_t i = 0; i < variables->len; i++) {
        const PsExportedVariable *variable = variables->pdata[i];
        const char *name = variable->definition.name;
        if (variable->n_shards < chains->len)
            return error_set(error, PS_CORRUPT, "shard %zu lacks variable '%s'; it was being dropped",
                             variable->n_shards, name);
        model_writer_add(writer, g_hash_table_lookup(latest, name) ?: &variable->definition,
                         variable->n_rows);
    }
    note_step(writer, chains);
    TRY(model_writer_begin(writer, error));
    TRY(read_all(&export, chains, error));
    return model_writer_finish(writer, exported, error);
}

PsStatus export_from_shards(PsClient *client, const char *checkpoint, const char *path, PsExported *exported,
                            PsError *error)
{
    uint64_t id = 0;
    TRY(checkpoint_find(client, checkpoint, &id, error));
    g_autofree char *copy = g_strconcat(path, ".checkpoint.partial", NULL);
    PsCheckpointSource origin = PS_CHECKPOINT_SOURCE_INIT;
    origin.directories = (const char *const[]){copy, NULL};
    origin.job = client->config.job;
    TRY(files_remove(copy, error)); /* an export that was killed may have left it */
    PsStatus status =
        backup_run(client, id, copy, error) ?: export_from_directories(&origin, path, exported, error);
    PsStatus removed = files_remove(copy, status == PS_OK ? error : &(PsError){0});
    return status ?: removed;
}
