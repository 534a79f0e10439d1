#include "server/checkpoint/safetensors.h"

#include "server/checkpoint/json.h"

#define METADATA "__metadata__"
#define MAX_HEADER 100000000 /* as in the reference implementation */

static void clear_tensor(void *tensor)
{
    g_free(((PsTensorEntry *)tensor)->name);
}

GArray *tensors_new(void)
{
    GArray *tensors = g_array_new(false, false, sizeof(PsTensorEntry));
    g_array_set_clear_func(tensors, clear_tensor);
    return tensors;
}

void tensors_add(GArray *tensors, char *name, PsDtype dtype, const int64_t *shape, size_t n_dims)
{
    PsTensorEntry tensor = {name, dtype, n_dims, .size = dtypes[dtype].size};
    for (size_t i = 0; i < n_dims; i++) {
        tensor.shape[i] = shape[i];
        if (__builtin_mul_overflow(tensor.size, (uint64_t)shape[i], &tensor.size))
            tensor.size = UINT64_MAX; /* no file is that long */
    }
    g_array_append_val(tensors, tensor);
}

uint64_t tensors_place(GArray *tensors)
{
    uint64_t end = 0;
    for (size_t element_size = 8; element_size; element_size /= 2) {
        for (PsTensorEntry *tensor = (PsTensorEntry *)tensors->data;
             tensor < (PsTensorEntry *)tensors->data + tensors->len; tensor++) {
            if (dtypes[tensor->dtype].size == element_size) {
                tensor->offset = end;
                end += MIN(tensor->size, UINT64_MAX - end);
            }
        }
    }
    return end;
}

static void put_string(void *key, void *value, void *object)
{
    json_object_set_string_member(object, key, value);
}

GBytes *safetensors_header(const GArray *tensors, GHashTable *metadata)
{
    JsonObject *root = json_object_new();
    if (metadata) {
        json_object_set_object_member(root, METADATA, json_object_new());
        g_hash_table_foreach(metadata, put_string, json_object_get_object_member(root, METADATA));
    }
    for (size_t i = 0; i < tensors->len; i++) {
        const PsTensorEntry *tensor = &g_array_index(tensors, PsTensorEntry, i);
        JsonObject *object = json_object_new();
        json_object_set_string_member(object, "dtype", dtypes[tensor->dtype].tag);
        json_put_counts(object, "shape", tensor->shape, tensor->n_dims);
        json_put_counts(object, "data_offsets",
                        (int64_t[]){(int64_t)tensor->offset, (int64_t)(tensor->offset + tensor->size)}, 2);
        json_object_set_object_member(root, tensor->name, object);
    }
    g_autofree char *text = json_write(root, false);
    uint64_t length = (strlen(text) + 7) / 8 * 8;
    GString *header = g_string_new_len((const char *)&length, sizeof length);
    g_string_append_printf(header, "%s%*s", text, (int)(length - strlen(text)), "");
    return g_string_free_to_bytes(header);
}

static PsStatus read_tensor(PsJson *json, const char *name, JsonObject *object, uint64_t room,
                            GArray *tensors, PsError *error)
{
    int64_t shape[PS_MAX_DIMS], offsets[2] = {0};
    const char *tag = json_text(json, object, "dtype");
    size_t n_dims = json_counts(json, object, "shape", shape, PS_MAX_DIMS);
    json_counts(json, object, "data_offsets", offsets, 2);
    TRY(json_check(json, error));
    PsDtype dtype = 0;
    while (dtype < N_DTYPES && !g_str_equal(dtypes[dtype].tag, tag))
        dtype++;
    if (dtype == N_DTYPES)
        return error_set(error, PS_INVALID, "psd has no dtype %s", tag);
    tensors_add(tensors, g_strdup(name), dtype, shape, n_dims);
    PsTensorEntry *tensor = &g_array_index(tensors, PsTensorEntry, tensors->len - 1);
    tensor->offset = (uint64_t)offsets[0];
    if (offsets[1] < offsets[0] || (uint64_t)(offsets[1] - offsets[0]) != tensor->size)
        return error_set(error, PS_CORRUPT, "its offsets do not match its shape");
    return (uint64_t)offsets[1] <= room ? PS_OK : error_set(error, PS_CORRUPT, "the file is cut short");
}

static PsStatus read_entries(const char *text, size_t length, uint64_t room, GArray *tensors,
                             GHashTable *metadata, PsError *error)
{
    g_auto(PsJson) json = {0};
    TRY(json_read(&json, text, length, error));
    g_autoptr(GList) names = json_object_get_members(json.root);
    for (GList *name = names; name; name = name->next) {
        JsonNode *node = json_object_get_member(json.root, name->data);
        JsonObject *object = JSON_NODE_HOLDS_OBJECT(node) ? json_node_get_object(node) : NULL;
        bool is_metadata = g_str_equal(name->data, METADATA);
        g_autoptr(GList) keys = is_metadata && object ? json_object_get_members(object) : NULL;
        for (GList *key = keys; key; key = key->next)
            g_hash_table_insert(metadata, g_strdup(key->data), g_strdup(json_text(&json, object, key->data)));
        if (!is_metadata && read_tensor(&json, name->data, object, room, tensors, error) != PS_OK)
            return error_prefix(error, "tensor '%s'", (char *)name->data);
    }
    return PS_OK;
}

PsStatus safetensors_read_header(const PsFile *file, GArray *tensors, GHashTable *metadata,
                                 uint64_t *header_sizep, PsError *error)
{
    uint64_t length = 0;
    TRY(file_read(file, 0, &length, sizeof length, error));
    if (length > MAX_HEADER || length + sizeof length > file->size)
        return error_set(error, PS_CORRUPT, "%s is no safetensors file, or is cut short", file->path);
    g_autofree char *text = g_malloc(length + 1);
    TRY(file_read(file, sizeof length, text, length, error));
    *header_sizep = sizeof length + length;
    if (read_entries(text, length, file->size - *header_sizep, tensors, metadata, error) != PS_OK)
        return error_prefix(error, "%s", file->path);
    return PS_OK;
}
