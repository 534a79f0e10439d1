#include "server/checkpoint/format/safetensors.h"

#include "server/checkpoint/format/json.h"
#include "server/checkpoint/format/json_print.h"

#define METADATA "__metadata__"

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
    PsTensorEntry tensor = {.name = name, .dtype = dtype, .n_dims = n_dims, .size = dtypes[dtype].size};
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

/* Appends `before`, and then the text as a JSON string. */
static void append_string(GString *header, const char *before, const char *text)
{
    size_t length = header->len;
    g_string_set_size(header, length + strlen(before) + 2 + MAX_ESCAPE_SIZE * strlen(text));
    g_string_truncate(header, (size_t)(print_string(header->str + length, before, text) - header->str));
}

static void append_metadata(GString *header, GHashTable *metadata)
{
    g_string_append(header, "\"" METADATA "\":{");
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, metadata);
    const char *separator = "";
    for (void *key, *value; g_hash_table_iter_next(&iterator, &key, &value); separator = ",") {
        append_string(header, separator, key);
        append_string(header, ":", value);
    }
    g_string_append_c(header, '}');
}

char *safetensors_print_entry(char *at, PsDtype dtype, const int64_t *shape, size_t n_dims, uint64_t offset,
                              uint64_t size)
{
    at = print_string(at, ":{\"dtype\":", dtypes[dtype].tag);
    at = print_counts(at, ",\"shape\":", shape, n_dims);
    at = print_count(at, ",\"data_offsets\":[", offset);
    return print_raw(print_count(at, ",", offset + size), "]}");
}

static void append_tensor(GString *header, const char *separator, const PsTensorEntry *tensor)
{
    char entry[MAX_ENTRY_SIZE];
    char *end = safetensors_print_entry(entry, tensor->dtype, tensor->shape, tensor->n_dims, tensor->offset,
                                        tensor->size);
    append_string(header, separator, tensor->name);
    g_string_append_len(header, entry, end - entry);
}

/* The text is written directly, since a tree of JSON nodes for millions of tensors would take gigabytes. */
GBytes *safetensors_header(const GArray *tensors, GHashTable *metadata)
{
    uint64_t length = 0;
    g_autoptr(GString) header = g_string_new_len((const char *)&length, sizeof length);
    g_string_append_c(header, '{');
    if (metadata)
        append_metadata(header, metadata);
    for (size_t i = 0; i < tensors->len && header->len <= sizeof length + MAX_HEADER; i++)
        append_tensor(header, i || metadata ? "," : "", &g_array_index(tensors, PsTensorEntry, i));
    g_string_append_c(header, '}');
    while (header->len % 8)
        g_string_append_c(header, ' ');
    length = header->len - sizeof length;
    memcpy(header->str, &length, sizeof length);
    return length > MAX_HEADER ? NULL : g_string_free_to_bytes(g_steal_pointer(&header));
}

static PsStatus read_tensor(PsJson *json, const char *name, yajl_val object, uint64_t room, GArray *tensors,
                            PsError *error)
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

static int compare_places(const void *a, const void *b)
{
    const PsTensorEntry *first = a, *second = b;
    return (first->offset > second->offset) - (first->offset < second->offset);
}

/* The tensors must fill the file exactly. The format has no checksum, so nothing else reveals inserted bytes,
 * which would shift the values behind them. */
static PsStatus check_places(GArray *tensors, uint64_t room, PsError *error)
{
    g_array_sort(tensors, compare_places);
    uint64_t end = 0;
    for (size_t i = 0; i < tensors->len; i++) {
        const PsTensorEntry *tensor = &g_array_index(tensors, PsTensorEntry, i);
        if (tensor->size && tensor->offset != end)
            return error_set(error, PS_CORRUPT, "tensor '%s' %s", tensor->name,
                             tensor->offset < end ? "overlaps another" : "follows bytes that no tensor has");
        end += tensor->size;
    }
    if (end != room)
        return error_set(error, PS_CORRUPT,
                         "it has %" PRIu64 " bytes of values, but its tensors have %" PRIu64, room, end);
    return PS_OK;
}

static PsStatus read_entries(const char *text, size_t length, uint64_t room, GArray *tensors,
                             GHashTable *metadata, PsError *error)
{
    g_auto(PsJson) json = {0};
    TRY(json_read(&json, text, length, error));
    g_autoptr(GHashTable) entries = json_members(json.root);
    for (size_t i = 0; i < json.root->u.object.len; i++) {
        const char *name = json.root->u.object.keys[i];
        yajl_val entry = json.root->u.object.values[i];
        if (entry != g_hash_table_lookup(entries, name))
            continue;
        if (g_str_equal(name, METADATA))
            json_copy_texts(entry, metadata);
        else if (read_tensor(&json, name, entry, room, tensors, error) != PS_OK)
            return error_prefix(error, "tensor '%s'", name);
    }
    return check_places(tensors, room, error);
}

PsStatus safetensors_read_header(const PsFile *file, GArray *tensors, GHashTable *metadata,
                                 uint64_t *header_sizep, PsError *error)
{
    uint64_t length = 0;
    TRY(file_read(file, 0, &length, sizeof length, error));
    if (length > MAX_HEADER || length + sizeof length > file->size)
        return error_set(error, PS_CORRUPT, "%s is no safetensors file, or is cut short", file->path);
    g_autofree char *text = g_malloc0(length + 1);
    TRY(file_read(file, sizeof length, text, length, error));
    *header_sizep = sizeof length + length;
    if (read_entries(text, length, file->size - *header_sizep, tensors, metadata, error) != PS_OK)
        return error_prefix(error, "%s", file->path);
    return PS_OK;
}
