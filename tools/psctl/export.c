/* psctl export */
#include <stdio.h>

#include "psctl/command.h"
#include "psctl/model_file.h"
#include "psctl/progress.h"

typedef struct {
    PsClient *client;
    PsFile file;
    uint64_t header_size;
    PsProgressBar bar;
} PsExport;

static PsStatus scan(PsVariable *variable, uint32_t shard, uint32_t position, GPtrArray **answersp,
                     PsError *error)
{
    PsCall *call = call_new_control(OP_SCAN, shard, shard + 1, NULL);
    call->variable = variable;
    call->number = variable->number;
    call->index = position;
    return client_ask(variable->client, call, client_deadline(variable->client), &ps__v1__batch__descriptor,
                      answersp, error);
}

static PsStatus put(PsExport *export, const PsTensor *tensor, uint64_t offset, const void *bytes, size_t size,
                    PsError *error)
{
    progress_add(&export->bar, size);
    return file_write(&export->file, export->header_size + tensor->offset + offset, bytes, size, error);
}

static PsStatus export_dense(PsExport *export, PsVariable *variable, const PsTensor *tensor, PsError *error)
{
    const PsDefinition *definition = &variable->description->definition;
    for (uint32_t block = 0; block < definition_n_blocks(definition); block++) {
        uint32_t shard = placement_of_block(hash_name(variable->name), block, export->client->n_shards);
        g_autoptr(GPtrArray) answers = NULL;
        TRY(scan(variable, shard, block, &answers, error));
        const Ps__V1__Batch *batch = answers->pdata[shard];
        if (batch->values.len != definition_block_size(definition, block))
            return error_set(error, PS_PROTOCOL, "block %u of '%s' has the wrong size", block,
                             variable->name);
        TRY(put(export, tensor, block * BLOCK_ELEMENTS * variable->element_size, batch->values.data,
                batch->values.len, error));
    }
    return PS_OK;
}

/* `counts` are the shards' rows as the export began. Rows that were made since then come later, and are left
 * out. */
static PsStatus export_table(PsExport *export, PsVariable *variable, const PsTensor *tensors,
                             const uint64_t *counts, PsError *error)
{
    size_t row_size = variable->width * sizeof(float);
    uint64_t n_written = 0;
    for (uint32_t shard = 0; shard < export->client->n_shards; shard++) {
        for (uint64_t position = 0, count = 0; position < counts[shard];
             position += count, n_written += count) {
            g_autoptr(GPtrArray) answers = NULL;
            TRY(scan(variable, shard, (uint32_t)position, &answers, error));
            const Ps__V1__Batch *batch = answers->pdata[shard];
            if (!batch->n_keys || batch->values.len != batch->n_keys * row_size)
                return error_set(error, PS_CONFLICT, "table '%s' lost rows during the export",
                                 variable->name);
            count = MIN(batch->n_keys, counts[shard] - position);
            TRY(put(export, &tensors[0], n_written * sizeof(int64_t), batch->keys, count * sizeof(int64_t),
                    error));
            TRY(put(export, &tensors[1], n_written * row_size, batch->values.data, count * row_size, error));
        }
    }
    return PS_OK;
}

/* Appends the shards' numbers of rows to `counts`, and returns their sum in `*totalp`. */
static PsStatus count_rows(PsVariable *table, GArray *counts, int64_t *totalp, PsError *error)
{
    PsClient *client = table->client;
    Ps__V1__Open request = PS__V1__OPEN__INIT;
    request.name = table->name;
    PsCall *call = call_new_control(OP_OPEN, 0, client->n_shards, &request);
    call->number = table->number;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(client_ask(client, call, client_deadline(client), &ps__v1__binding__descriptor, &answers, error));
    for (size_t shard = 0; shard < answers->len; shard++) {
        const Ps__V1__Variable *part = ((const Ps__V1__Binding *)answers->pdata[shard])->variable;
        uint64_t n_rows = part ? part->rows : 0;
        g_array_append_val(counts, n_rows);
        *totalp += (int64_t)n_rows;
    }
    return PS_OK;
}

static PsStatus describe(PsVariable *variable, GArray *tensors, GHashTable *metadata, GArray *counts,
                         PsError *error)
{
    const PsInfo *info = ps_info(variable);
    g_hash_table_insert(metadata, model_key("optimizer", info->name), g_strdup(info->optimizer));
    if (!info->width) {
        tensors_add(tensors, g_strdup(info->name), info->dtype, info->shape, info->n_dims);
        return PS_OK;
    }
    /* These give the rows that are not in the file. */
    g_hash_table_insert(metadata, model_key("init", info->name), g_strdup(info->init));
    g_hash_table_insert(metadata, model_key("seed", info->name), g_strdup_printf("%" PRIu64, info->seed));
    int64_t shape[] = {0, (int64_t)info->width};
    TRY(count_rows(variable, counts, &shape[0], error));
    tensors_add(tensors, g_strconcat(info->name, IDS_SUFFIX, NULL), PS_INT64, shape, 1);
    tensors_add(tensors, g_strconcat(info->name, VALUES_SUFFIX, NULL), PS_FLOAT32, shape, 2);
    return PS_OK;
}

static PsStatus check_names(const GArray *tensors, PsError *error)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(names, "__metadata__");
    for (size_t i = 0; i < tensors->len; i++)
        if (!g_hash_table_add(names, g_array_index(tensors, PsTensor, i).name))
            return error_set(error, PS_CONFLICT, "the name '%s' would stand twice in the file",
                             g_array_index(tensors, PsTensor, i).name);
    return PS_OK;
}

static PsStatus write_file(PsExport *export, const GPtrArray *variables, const char *path, PsError *error)
{
    g_autoptr(GArray) tensors = tensors_new(), counts = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GHashTable) metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_hash_table_insert(metadata, g_strdup("format"), g_strdup("pt"));
    for (size_t i = 0; i < variables->len; i++)
        TRY(describe(variables->pdata[i], tensors, metadata, counts, error));
    TRY(check_names(tensors, error));
    export->bar.total = tensors_place(tensors);
    g_autoptr(GBytes) header = safetensors_header(tensors, metadata);
    export->header_size = g_bytes_get_size(header);
    TRY(file_create(&export->file, path, error));
    TRY(file_write(&export->file, 0, g_bytes_get_data(header, NULL), export->header_size, error));

    const PsTensor *tensor = (const PsTensor *)tensors->data;
    const uint64_t *count = (const uint64_t *)counts->data;
    for (size_t i = 0; i < variables->len; i++) {
        PsVariable *variable = variables->pdata[i];
        TRY(variable->width ? export_table(export, variable, tensor, count, error)
                            : export_dense(export, variable, tensor, error));
        tensor += variable->width ? 2 : 1;
        count += variable->width ? export->client->n_shards : 0;
    }
    return file_sync(&export->file, error);
}

static PsStatus open_all(PsClient *client, GPtrArray *variables, PsError *error)
{
    PsInfo **infos = NULL;
    PsStatus status = checked(ps_list(client, &infos), error);
    for (size_t i = 0; status == PS_OK && infos[i]; i++) {
        PsVariable *variable = NULL;
        status = checked(ps_open(client, infos[i]->name, &variable), error);
        g_ptr_array_add(variables, variable);
    }
    ps_list_free(infos);
    return status;
}

static PsStatus run(PsInvocation *invocation, PsError *error)
{
    TRY(invocation_connect(invocation, error));
    g_autoptr(GPtrArray) variables = g_ptr_array_new();
    TRY(open_all(invocation->client, variables, error));

    const char *path = invocation->arguments[0];
    g_autofree char *partial = g_strconcat(path, ".partial", NULL);
    PsExport export = {invocation->client, FILE_CLOSED, .bar = {"export"}};
    PsStatus status = write_file(&export, variables, partial, error) ?: files_rename(partial, path, error);
    progress_end(&export.bar);
    file_close(&export.file);
    if (status != PS_OK)
        remove(partial);
    else if (invocation->json)
        printf("{\"variables\": %u, \"bytes\": %" PRIu64 "}\n", variables->len,
               export.header_size + export.bar.total);
    return status;
}

const PsCommand command_export = {
    "export", "FILE.safetensors", "Write the whole model to one file", 1, 1, NULL, run};
