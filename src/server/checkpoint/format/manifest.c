#include "server/checkpoint/format/manifest.h"

#include <xxhash.h>

#include "common/wire/rules.h"
#include "server/checkpoint/format/files.h"
#include "server/checkpoint/format/json.h"

#define MAX_MANIFEST (1024 * MIB)
#define NO_CHECKSUM "0000000000000000"

PsManifest *manifest_new(const char *job, const char *name)
{
    PsManifest *manifest = g_new(PsManifest, 1);
    *manifest = (PsManifest){
        .job = g_strdup(job),
        .name = g_strdup(name),
        .states = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref),
        .variables = g_array_new(false, true, sizeof(PsSavedVariable)),
    };
    return manifest;
}

void manifest_free(PsManifest *manifest)
{
    if (!manifest)
        return;
    g_free(manifest->directory);
    g_free(manifest->job);
    g_free(manifest->name);
    g_hash_table_unref(manifest->states);
    g_array_unref(manifest->variables);
    g_free(manifest);
}

static void copy_state(void *rank, void *state, void *states)
{
    g_hash_table_insert(states, rank, g_bytes_ref(state));
}

void manifest_copy_states(GHashTable *from, GHashTable *to)
{
    g_hash_table_foreach(from, copy_state, to);
}

const char *saved_tensor_name(const PsSavedVariable *variable, size_t tensor)
{
    static const char *const names[] = {
        [TENSOR_REMOVED] = "removed", [TENSOR_KEYS] = "keys", [TENSOR_UPDATES] = "updates"};
    return tensor < TENSOR_VALUES ? names[tensor] : variable->layout.planes[tensor - TENSOR_VALUES].name;
}

PsSavedVariable *manifest_add_variable(PsManifest *manifest, const PsDefinition *definition,
                                       const PsLayout *layout)
{
    PsSavedVariable variable = {*definition, .layout = *layout};
    g_array_append_val(manifest->variables, variable);
    return &g_array_index(manifest->variables, PsSavedVariable, manifest->variables->len - 1);
}

/* The manifest's own checksum is the first in it, and is taken while its digits are zeros. */
static char *own_checksum(char *text)
{
    char *key = strstr(text, "\"checksum\""), *quote = key ? strchr(key + strlen("\"checksum\""), '"') : NULL;
    return quote && strnlen(quote + 1, 16) == 16 ? quote + 1 : NULL;
}

/* ---- Writing ---- */

static void put_unless_zero(JsonObject *object, const char *key, uint64_t count)
{
    if (count)
        json_object_set_int_member(object, key, (gint64)count);
}

static JsonObject *write_tensor(const PsSavedVariable *variable, size_t tensor)
{
    JsonObject *object = json_object_new();
    json_object_set_string_member(object, "name", saved_tensor_name(variable, tensor));
    json_put_bits(object, "checksum", variable->checksums[tensor]);
    const PsPlane *plane = tensor < TENSOR_VALUES ? NULL : &variable->layout.planes[tensor - TENSOR_VALUES];
    if (plane && plane->dtype != variable->definition.dtype)
        json_object_set_string_member(object, "dtype", dtypes[plane->dtype].name);
    if (plane && plane->columns != variable->definition.width)
        json_object_set_int_member(object, "columns", (gint64)plane->columns);
    return object;
}

static JsonObject *write_variable(const PsSavedVariable *variable)
{
    const PsDefinition *definition = &variable->definition;
    JsonObject *object = json_object_new();
    json_object_set_string_member(object, "name", definition->name);
    json_put_counts(object, "shape", definition->shape, definition->n_dims);
    json_object_set_int_member(object, "width", (gint64)definition->width);
    json_object_set_string_member(object, "dtype", dtypes[definition->dtype].name);
    json_object_set_string_member(object, "init", definition->init);
    json_put_bits(object, "seed", definition->seed);
    json_object_set_string_member(object, "optimizer", definition->optimizer);
    json_object_set_string_member(object, "tuned", variable->tuned);
    json_object_set_boolean_member(object, "sum", definition->reduce == PS_REDUCE_SUM);
    json_put_number(object, "scale", definition->scale);
    json_object_set_boolean_member(object, "on_arrival", definition->on_arrival);
    json_object_set_boolean_member(object, "whole", variable->whole);
    json_object_set_int_member(object, "keys", (gint64)variable->n_keys);
    json_object_set_int_member(object, "elements", (gint64)variable->n_elements);
    if (definition->storage != PS_FLOAT32)
        json_object_set_string_member(object, "storage", dtypes[definition->storage].name);
    put_unless_zero(object, "admit_after", definition->admit_after);
    put_unless_zero(object, "admit_memory", definition->admit_memory);
    put_unless_zero(object, "expire_steps", definition->expire_steps);
    put_unless_zero(object, "max_rows", definition->max_rows);
    put_unless_zero(object, "removed", variable->n_removed);
    JsonArray *tensors = json_array_new();
    for (size_t i = saved_first_tensor(variable); i < saved_end_tensor(variable); i++)
        json_array_add_object_element(tensors, write_tensor(variable, i));
    json_object_set_array_member(object, "tensors", tensors);
    return object;
}

static void write_state(void *rank, void *state, void *array)
{
    g_autofree char *text = g_base64_encode(g_bytes_get_data(state, NULL) ?: "", g_bytes_get_size(state));
    JsonObject *object = json_object_new();
    json_object_set_int_member(object, "rank", GPOINTER_TO_UINT(rank));
    json_object_set_string_member(object, "state", text);
    json_array_add_object_element(array, object);
}

PsStatus manifest_write(const PsManifest *manifest, PsError *error)
{
    JsonObject *root = json_object_new();
    json_object_set_int_member(root, "format", CHECKPOINT_FORMAT);
    json_object_set_string_member(root, "checksum", NO_CHECKSUM);
    json_object_set_string_member(root, "job", manifest->job);
    json_put_bits(root, "identity", manifest->identity);
    json_object_set_int_member(root, "shard", manifest->shard.index);
    json_object_set_int_member(root, "shards", manifest->shard.count);
    json_object_set_int_member(root, "id", (gint64)manifest->id);
    json_object_set_int_member(root, "parent", (gint64)manifest->parent);
    json_object_set_string_member(root, "name", manifest->name);
    json_object_set_int_member(root, "step", manifest->step);
    put_unless_zero(root, "skipped_steps", manifest->n_skipped);
    json_object_set_int_member(root, "time", manifest->time);
    json_object_set_int_member(root, "file_size", (gint64)manifest->file_size);
    json_object_set_int_member(root, "header_size", (gint64)manifest->header_size);
    json_put_bits(root, "header_checksum", manifest->header_checksum);
    JsonArray *trainers = json_array_new(), *variables = json_array_new();
    g_hash_table_foreach(manifest->states, write_state, trainers);
    for (size_t i = 0; i < manifest->variables->len; i++)
        json_array_add_object_element(
            variables, write_variable(&g_array_index(manifest->variables, PsSavedVariable, i)));
    json_object_set_array_member(root, "trainers", trainers);
    json_object_set_array_member(root, "variables", variables);

    g_autofree char *text = json_write(root, true);
    if (strlen(text) > MAX_MANIFEST)
        return error_set(error, PS_EXHAUSTED,
                         "the manifest of %u variables would be too large to load; drop some",
                         manifest->variables->len);
    g_autofree char *digits = g_strdup_printf("%016" PRIx64, XXH3_64bits(text, strlen(text)));
    memcpy(own_checksum(text), digits, 16);
    g_autofree char *path = g_build_filename(manifest->directory, MANIFEST_FILE, NULL);
    return files_put(path, text, strlen(text), error);
}

/* ---- Reading ---- */

static uint64_t count_or(PsJson *json, JsonObject *object, const char *key, uint64_t fallback)
{
    return object && json_object_has_member(object, key) ? (uint64_t)json_count(json, object, key) : fallback;
}

static PsDtype dtype_or(PsJson *json, JsonObject *object, const char *key, PsDtype fallback)
{
    return object && json_object_has_member(object, key) ? dtype_named(json_text(json, object, key))
                                                         : fallback;
}

static PsStatus read_definition(PsJson *json, JsonObject *object, PsDefinition *definition, PsError *error)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.dtype = dtype_named(json_text(json, object, "dtype"));
    spec.init = json_text(json, object, "init");
    spec.seed = json_bits(json, object, "seed");
    spec.optimizer = json_text(json, object, "optimizer");
    spec.reduce = json_flag(json, object, "sum") ? PS_REDUCE_SUM : PS_REDUCE_MEAN;
    spec.scale = json_number(json, object, "scale");
    spec.on_arrival = json_flag(json, object, "on_arrival");
    spec.storage = dtype_or(json, object, "storage", PS_FLOAT32);
    spec.admit_after = count_or(json, object, "admit_after", 0);
    spec.admit_memory = count_or(json, object, "admit_memory", 0);
    spec.expire_steps = count_or(json, object, "expire_steps", 0);
    spec.max_rows = count_or(json, object, "max_rows", 0);
    int64_t shape[PS_MAX_DIMS], width = json_count(json, object, "width");
    size_t n_dims = json_counts(json, object, "shape", shape, PS_MAX_DIMS);
    const char *name = json_text(json, object, "name");
    TRY(json_check(json, error));
    return definition_init(definition, name, shape, n_dims, width, &spec, error);
}

static PsStatus read_plane(PsJson *json, JsonObject *object, PsSavedVariable *variable, PsError *error)
{
    const PsDefinition *definition = &variable->definition;
    PsDtype dtype = dtype_or(json, object, "dtype", definition->dtype);
    uint64_t columns = count_or(json, object, "columns", definition->width);
    if (dtype == N_DTYPES || dtypes[dtype].size > dtypes[definition->dtype].size ||
        columns > definition->width || (definition->width && !columns))
        return error_set(error, PS_CORRUPT, "variable '%s' has a tensor that does not suit it",
                         definition->name);
    layout_add(&variable->layout, json_text(json, object, "name"), dtype, columns);
    return PS_OK;
}

static PsStatus read_variable(PsJson *json, JsonObject *object, PsManifest *manifest, PsError *error)
{
    PsDefinition definition;
    TRY(read_definition(json, object, &definition, error));
    PsSavedVariable *variable = manifest_add_variable(manifest, &definition, &(PsLayout){0});
    if (manifest->variables->len > 1 && strcmp(variable[-1].definition.name, definition.name) >= 0)
        return error_set(error, PS_CORRUPT, "variable '%s' is out of order, or stands twice",
                         definition.name);
    g_strlcpy(variable->tuned, json_text(json, object, "tuned"), sizeof variable->tuned);
    variable->whole = json_flag(json, object, "whole");
    variable->n_keys = (uint64_t)json_count(json, object, "keys");
    variable->n_elements = (uint64_t)json_count(json, object, "elements");
    variable->n_removed = count_or(json, object, "removed", 0);
    g_autoptr(GList) tensors = json_objects(json, object, "tensors");
    size_t index = saved_first_tensor(variable), end = index + g_list_length(tensors);
    if (end <= TENSOR_VALUES || end > MAX_TENSORS)
        return error_set(error, PS_CORRUPT, "variable '%s' has %u tensors", definition.name,
                         g_list_length(tensors));
    for (GList *tensor = tensors; tensor; tensor = tensor->next, index++) {
        variable->checksums[index] = json_bits(json, tensor->data, "checksum");
        if (index >= TENSOR_VALUES)
            TRY(read_plane(json, tensor->data, variable, error));
    }
    return PS_OK;
}

static PsStatus read_state(PsJson *json, JsonObject *object, PsManifest *manifest, PsError *error)
{
    int64_t rank = json_count(json, object, "rank");
    gsize size = 0;
    guchar *bytes = g_base64_decode(json_text(json, object, "state"), &size);
    g_autoptr(GBytes) state = g_bytes_new_take(bytes, size);
    TRY(json_check(json, error));
    TRY(rules_check_step(1, size, error));
    if (rank >= MAX_TRAINERS ||
        !g_hash_table_insert(manifest->states, GUINT_TO_POINTER(rank), g_bytes_ref(state)))
        return error_set(error, PS_CORRUPT, "rank %" PRId64 " is out of range, or stands twice", rank);
    return PS_OK;
}

static PsStatus read_content(PsJson *json, PsManifest *manifest, PsError *error)
{
    JsonObject *root = json->root;
    int64_t shard = json_count(json, root, "shard"), n_shards = json_count(json, root, "shards");
    manifest->shard = (PsShard){(uint32_t)shard, (uint32_t)n_shards};
    manifest->identity = json_bits(json, root, "identity");
    manifest->id = (uint64_t)json_count(json, root, "id");
    manifest->parent = (uint64_t)json_count(json, root, "parent");
    manifest->step = json_count(json, root, "step");
    manifest->n_skipped = count_or(json, root, "skipped_steps", 0);
    manifest->time = json_count(json, root, "time");
    manifest->file_size = (uint64_t)json_count(json, root, "file_size");
    manifest->header_size = (uint64_t)json_count(json, root, "header_size");
    manifest->header_checksum = json_bits(json, root, "header_checksum");
    g_autoptr(GList) trainers = json_objects(json, root, "trainers"),
                     variables = json_objects(json, root, "variables");
    for (GList *trainer = trainers; trainer; trainer = trainer->next)
        TRY(read_state(json, trainer->data, manifest, error));
    for (GList *variable = variables; variable; variable = variable->next)
        TRY(read_variable(json, variable->data, manifest, error));
    TRY(json_check(json, error));
    if (shard >= n_shards || n_shards > MAX_SHARDS || manifest->parent >= manifest->id || !manifest->identity)
        return error_set(error, PS_CORRUPT, "its numbers make no sense");
    if (manifest->step > MAX_STEP)
        return error_set(error, PS_CORRUPT, "step %" PRId64 " is out of range", manifest->step);
    if (*manifest->name)
        TRY(text_check_name("checkpoint", manifest->name, error));
    return text_check_name("job", manifest->job, error);
}

static PsStatus parse(char *text, size_t size, PsManifest **manifestp, PsError *error)
{
    g_auto(PsJson) json = {0};
    TRY(json_read(&json, text, size, error));
    int64_t format = json_count(&json, json.root, "format");
    if (format > CHECKPOINT_FORMAT)
        return error_set(error, PS_PROTOCOL,
                         "its format version, %" PRId64 ", is newer than the %d of psd " PSD_VERSION
                         "; use a newer psd",
                         format, CHECKPOINT_FORMAT);
    char *digits = own_checksum(text);
    if (digits)
        memcpy(digits, NO_CHECKSUM, 16); // NOLINT(bugprone-not-null-terminated-result)
    if (!digits || XXH3_64bits(text, size) != json_bits(&json, json.root, "checksum"))
        return error_set(error, PS_CORRUPT, "it does not match its checksum");

    g_autoptr(PsManifest) manifest =
        manifest_new(json_text(&json, json.root, "job"), json_text(&json, json.root, "name"));
    if (read_content(&json, manifest, error) != PS_OK)
        return error->status = PS_CORRUPT;
    *manifestp = g_steal_pointer(&manifest);
    return PS_OK;
}

PsStatus manifest_read(const char *directory, PsManifest **manifestp, PsError *error)
{
    g_autofree char *path = g_build_filename(directory, MANIFEST_FILE, NULL);
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_open_required(&file, path, error));
    if (file.size > MAX_MANIFEST)
        return error_set(error, PS_CORRUPT, "%s is too large for a manifest", path);
    g_autofree char *text = g_malloc0(file.size + 1);
    TRY(file_read(&file, 0, text, file.size, error));
    if (parse(text, file.size, manifestp, error) != PS_OK)
        return error_prefix(error, "%s", path);
    (*manifestp)->directory = g_strdup(directory);
    return PS_OK;
}
