#include "manage/model_writer.h"

#include <stdio.h>

#include "manage/model_file.h"
#include "manage/progress.h"

typedef struct {
    size_t tensor; /* its first */
    uint64_t n_rows_written;
} PsWrittenVariable;

struct PsModelWriter {
    char *path;
    PsFile partial;
    GArray *variables, *tensors;
    GHashTable *metadata;
    uint64_t header_size;
    PsProgressBar bar;
};

PsModelWriter *model_writer_new(const char *path)
{
    PsModelWriter *writer = g_new(PsModelWriter, 1);
    *writer = (PsModelWriter){
        .path = g_strdup(path),
        .partial = FILE_CLOSED,
        .variables = g_array_new(false, false, sizeof(PsWrittenVariable)),
        .tensors = tensors_new(),
        .metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .bar = {"export"},
    };
    g_hash_table_insert(writer->metadata, g_strdup("format"), g_strdup("pt"));
    return writer;
}

void model_writer_free(PsModelWriter *writer)
{
    progress_end(&writer->bar);
    if (writer->partial.fd >= 0)
        remove(writer->partial.path);
    file_close(&writer->partial);
    g_hash_table_unref(writer->metadata);
    g_array_unref(writer->tensors);
    g_array_unref(writer->variables);
    g_free(writer->path);
    g_free(writer);
}

/* ---- The header ---- */

static void note(PsModelWriter *writer, const PsDefinition *definition, const char *key, const char *value)
{
    g_hash_table_insert(writer->metadata, model_key(key, definition->name), g_strdup(value));
}

static void note_count(PsModelWriter *writer, const PsDefinition *definition, const char *key, uint64_t count)
{
    g_hash_table_insert(writer->metadata, model_key(key, definition->name),
                        g_strdup_printf("%" PRIu64, count));
}

/* Declaring an imported variable again would not bring these back. */
static void note_training(PsModelWriter *writer, const PsDefinition *definition)
{
    char digits[G_ASCII_DTOSTR_BUF_SIZE];
    note(writer, definition, "optimizer", definition->optimizer);
    if (definition->reduce == PS_REDUCE_SUM)
        note(writer, definition, "reduce", "sum");
    if (definition->scale != 1)
        note(writer, definition, "scale", g_ascii_dtostr(digits, sizeof digits, definition->scale));
    if (definition->on_arrival)
        note(writer, definition, "on_arrival", "true");
}

static void note_table(PsModelWriter *writer, const PsDefinition *definition)
{
    note(writer, definition, "init", definition->init); /* which gives the rows that are not in the file */
    note_count(writer, definition, "seed", definition->seed);
    if (definition->storage != PS_FLOAT32)
        note(writer, definition, "storage", dtypes[definition->storage].name);
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        if (definition_policy(definition, policy))
            note_count(writer, definition, policy->name, definition_policy(definition, policy));
}

void model_writer_add(PsModelWriter *writer, const PsDefinition *definition, uint64_t n_rows)
{
    const char *name = definition->name;
    g_array_append_val(writer->variables, ((PsWrittenVariable){.tensor = writer->tensors->len}));
    note_training(writer, definition);
    if (!definition->width) {
        tensors_add(writer->tensors, g_strdup(name), definition->dtype, definition->shape,
                    definition->n_dims);
        return;
    }
    note_table(writer, definition);
    int64_t shape[] = {(int64_t)n_rows, (int64_t)definition->width};
    tensors_add(writer->tensors, g_strconcat(name, IDS_SUFFIX, NULL), PS_INT64, shape, 1);
    tensors_add(writer->tensors, g_strconcat(name, VALUES_SUFFIX, NULL), PS_FLOAT32, shape, 2);
}

void model_writer_set_step(PsModelWriter *writer, int64_t step)
{
    g_hash_table_insert(writer->metadata, g_strdup(MODEL_KEY_PREFIX "step"),
                        g_strdup_printf("%" PRId64, step));
}

static PsStatus check_names(const GArray *tensors, PsError *error)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_add(names, "__metadata__");
    for (size_t i = 0; i < tensors->len; i++)
        if (!g_hash_table_add(names, g_array_index(tensors, PsTensorEntry, i).name))
            return error_set(error, PS_CONFLICT, "the name '%s' would stand twice in the file",
                             g_array_index(tensors, PsTensorEntry, i).name);
    return PS_OK;
}

PsStatus model_writer_begin(PsModelWriter *writer, PsError *error)
{
    TRY(check_names(writer->tensors, error));
    writer->bar.total = tensors_place(writer->tensors);
    g_autoptr(GBytes) header = safetensors_header(writer->tensors, writer->metadata);
    if (!header)
        return error_set(error, PS_EXHAUSTED,
                         "the names of %u variables do not fit the %d MB that safetensors allows a header; "
                         "psctl checkpoint and psctl backup have no such limit",
                         writer->variables->len, MAX_HEADER / 1000000);
    writer->header_size = g_bytes_get_size(header);
    g_autofree char *partial = g_strconcat(writer->path, ".partial", NULL);
    TRY(file_create(&writer->partial, partial, error));
    return file_write(&writer->partial, 0, g_bytes_get_data(header, NULL), writer->header_size, error);
}

/* ---- The values ---- */

static PsStatus put(PsModelWriter *writer, size_t tensor, uint64_t offset, const void *bytes, size_t size,
                    PsError *error)
{
    const PsTensorEntry *entry = &g_array_index(writer->tensors, PsTensorEntry, tensor);
    if (offset + size > entry->size)
        return error_set(error, PS_CORRUPT, "there are more values than tensor '%s' has room for",
                         entry->name);
    progress_add(&writer->bar, size);
    return file_write(&writer->partial, writer->header_size + entry->offset + offset, bytes, size, error);
}

PsStatus model_writer_put_block(PsModelWriter *writer, size_t variable, uint32_t block, const void *values,
                                size_t size, PsError *error)
{
    size_t tensor = g_array_index(writer->variables, PsWrittenVariable, variable).tensor;
    size_t element_size = dtypes[g_array_index(writer->tensors, PsTensorEntry, tensor).dtype].size;
    return put(writer, tensor, block * BLOCK_ELEMENTS * element_size, values, size, error);
}

PsStatus model_writer_put_rows(PsModelWriter *writer, size_t variable, const int64_t *ids, const float *rows,
                               size_t n_rows, PsError *error)
{
    PsWrittenVariable *table = &g_array_index(writer->variables, PsWrittenVariable, variable);
    size_t row_size =
        (size_t)g_array_index(writer->tensors, PsTensorEntry, table->tensor + 1).shape[1] * sizeof *rows;
    uint64_t first = table->n_rows_written;
    table->n_rows_written += n_rows;
    TRY(put(writer, table->tensor, first * sizeof *ids, ids, n_rows * sizeof *ids, error));
    return put(writer, table->tensor + 1, first * row_size, rows, n_rows * row_size, error);
}

PsStatus model_writer_finish(PsModelWriter *writer, PsExported *exported, PsError *error)
{
    if (writer->bar.done != writer->bar.total)
        return error_set(error, PS_CORRUPT,
                         "the model has %" PRIu64 " bytes of values where %" PRIu64 " belong",
                         writer->bar.done, writer->bar.total);
    TRY(file_sync(&writer->partial, error));
    TRY(files_rename(writer->partial.path, writer->path, error));
    file_close(&writer->partial);
    *exported =
        (PsExported){.n_variables = writer->variables->len, .bytes = writer->header_size + writer->bar.total};
    return PS_OK;
}
