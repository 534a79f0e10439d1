#include "server/checkpoint/format/data_file.h"

#include <sys/uio.h>
#include <xxhash.h>

#include "common/base/host.h"
#include "server/checkpoint/format/safetensors.h"

#define MAX_HELPERS 7 /* threads beside the caller's that read one variable */
#define ROWS_A_HELPER 100000

/* A tensor that is being written or read, from front to back. */
typedef struct {
    uint64_t offset, left;
    XXH3_state_t *hash; /* from its first byte to its last */
    uint64_t checksum;
} PsCursor;

struct PsDataFile {
    PsManifest *manifest;
    PsFile file;
    GArray *tensors;
    PsCursor (*cursors)[MAX_TENSORS]; /* by variable */
};

static PsSavedVariable *variable_at(const PsDataFile *data_file, size_t index)
{
    return &g_array_index(data_file->manifest->variables, PsSavedVariable, index);
}

static void add_tensor(GArray *tensors, const PsSavedVariable *variable, size_t tensor)
{
    char *name = g_strconcat(variable->definition.name, "/", saved_tensor_name(variable, tensor), NULL);
    int64_t n_keys = (int64_t)(tensor == TENSOR_REMOVED ? variable->n_removed : variable->n_keys);
    const PsPlane *plane = tensor < TENSOR_VALUES ? NULL : &variable->layout.planes[tensor - TENSOR_VALUES];
    if (!plane)
        tensors_add(tensors, name, tensor == TENSOR_UPDATES ? PS_INT32 : PS_INT64, &n_keys, 1);
    else if (plane->columns)
        tensors_add(tensors, name, plane->dtype, (int64_t[]){n_keys, (int64_t)plane->columns}, 2);
    else
        tensors_add(tensors, name, plane->dtype, &(int64_t){(int64_t)variable->n_elements}, 1);
}

static PsDataFile *data_file_new(const PsManifest *manifest)
{
    PsDataFile *data_file = g_new(PsDataFile, 1);
    *data_file = (PsDataFile){(PsManifest *)manifest, FILE_CLOSED, tensors_new(),
                              g_malloc0_n(manifest->variables->len, sizeof *data_file->cursors)};
    for (size_t i = 0; i < manifest->variables->len; i++)
        for (size_t t = saved_first_tensor(variable_at(data_file, i));
             t < saved_end_tensor(variable_at(data_file, i)); t++)
            add_tensor(data_file->tensors, variable_at(data_file, i), t);
    return data_file;
}

static void start_cursors(PsDataFile *data_file)
{
    const PsTensorEntry *tensor = (PsTensorEntry *)data_file->tensors->data;
    for (size_t i = 0; i < data_file->manifest->variables->len; i++)
        for (size_t t = saved_first_tensor(variable_at(data_file, i));
             t < saved_end_tensor(variable_at(data_file, i)); t++, tensor++)
            data_file->cursors[i][t] = (PsCursor){data_file->manifest->header_size + tensor->offset,
                                                  tensor->size, NULL, XXH3_64bits("", 0)};
}

void data_file_free(PsDataFile *data_file)
{
    for (size_t i = 0; i < data_file->manifest->variables->len; i++)
        for (size_t t = 0; t < MAX_TENSORS; t++)
            XXH3_freeState(data_file->cursors[i][t].hash);
    file_close(&data_file->file);
    g_array_unref(data_file->tensors);
    g_free(data_file->cursors);
    g_free(data_file);
}

static void advance(PsCursor *cursor, const void *bytes, size_t size)
{
    if (!cursor->hash)
        XXH3_64bits_reset(cursor->hash = XXH3_createState());
    XXH3_64bits_update(cursor->hash, bytes, size);
    cursor->offset += size;
    cursor->left -= size;
    if (cursor->left)
        return;
    cursor->checksum = XXH3_64bits_digest(cursor->hash);
    XXH3_freeState(g_steal_pointer(&cursor->hash));
}

static struct iovec piece_of(const PsBatch *batch, size_t tensor)
{
    if (tensor == TENSOR_REMOVED || tensor == TENSOR_KEYS)
        return (struct iovec){batch->keys, batch->n_keys * sizeof *batch->keys};
    if (tensor == TENSOR_UPDATES)
        return (struct iovec){batch->updates, batch->n_keys * sizeof *batch->updates};
    return (struct iovec){batch->planes[tensor - TENSOR_VALUES], batch->sizes[tensor - TENSOR_VALUES]};
}

/* ---- Writing ---- */

/* psd finds the tensors by the manifest, and the header is for other programs. So a model with more tensors
 * than a header can name is still saved, under a header that calls all its bytes one tensor. */
static GBytes *header_of(const GArray *tensors, uint64_t data_size)
{
    GBytes *header = safetensors_header(tensors, NULL);
    if (header)
        return header;
    g_autoptr(GArray) packed = tensors_new();
    tensors_add(packed, g_strdup(PACKED_TENSOR), PS_UINT8, &(int64_t){(int64_t)data_size}, 1);
    return safetensors_header(packed, NULL);
}

PsStatus data_file_create(PsManifest *manifest, PsDataFile **datap, PsError *error)
{
    g_autoptr(PsDataFile) data_file = data_file_new(manifest);
    uint64_t data_size = tensors_place(data_file->tensors);
    g_autoptr(GBytes) header = header_of(data_file->tensors, data_size);
    manifest->header_size = g_bytes_get_size(header);
    manifest->header_checksum = XXH3_64bits(g_bytes_get_data(header, NULL), manifest->header_size);
    manifest->file_size = manifest->header_size + data_size;
    start_cursors(data_file);

    g_autofree char *path = g_build_filename(manifest->directory, DATA_FILE, NULL);
    TRY(file_create(&data_file->file, path, error));
    TRY(file_write(&data_file->file, 0, g_bytes_get_data(header, NULL), manifest->header_size, error));
    *datap = g_steal_pointer(&data_file);
    return PS_OK;
}

PsStatus data_file_append(PsDataFile *data_file, size_t variable, const PsBatch *batch, PsError *error)
{
    size_t end = batch->removes ? TENSOR_KEYS : saved_end_tensor(variable_at(data_file, variable));
    for (size_t t = batch->removes ? TENSOR_REMOVED : TENSOR_KEYS; batch->n_keys && t < end; t++) {
        PsCursor *cursor = &data_file->cursors[variable][t];
        struct iovec piece = piece_of(batch, t);
        g_assert(piece.iov_len <= cursor->left);
        TRY(file_write(&data_file->file, cursor->offset, piece.iov_base, piece.iov_len, error));
        advance(cursor, piece.iov_base, piece.iov_len);
    }
    return PS_OK;
}

PsStatus data_file_finish(PsDataFile *data_file, PsError *error)
{
    for (size_t i = 0; i < data_file->manifest->variables->len; i++) {
        for (size_t t = saved_first_tensor(variable_at(data_file, i));
             t < saved_end_tensor(variable_at(data_file, i)); t++) {
            g_assert(!data_file->cursors[i][t].left);
            variable_at(data_file, i)->checksums[t] = data_file->cursors[i][t].checksum;
        }
    }
    TRY(file_sync(&data_file->file, error));
    return manifest_write(data_file->manifest, error);
}

/* ---- Reading ---- */

/* In pieces, since psd 0.1.0 wrote headers of any size. */
static PsStatus check_header(const PsDataFile *data_file, PsError *error)
{
    PsCursor cursor = {.left = data_file->manifest->header_size, .checksum = XXH3_64bits("", 0)};
    g_autofree void *piece = g_malloc(MIN(cursor.left, MIB));
    while (cursor.left) {
        size_t size = MIN(cursor.left, MIB);
        if (file_read(&data_file->file, cursor.offset, piece, size, error) != PS_OK) {
            XXH3_freeState(cursor.hash);
            return error->status;
        }
        advance(&cursor, piece, size);
    }
    if (cursor.checksum != data_file->manifest->header_checksum)
        return error_set(error, PS_CORRUPT, "%s is damaged: its header does not match its checksum",
                         data_file->file.path);
    return PS_OK;
}

PsStatus data_file_open(const PsManifest *manifest, PsDataFile **datap, PsError *error)
{
    g_autoptr(PsDataFile) data_file = data_file_new(manifest);
    g_autofree char *path = g_build_filename(manifest->directory, DATA_FILE, NULL);
    TRY(file_open_required(&data_file->file, path, error));
    if (data_file->file.size != manifest->file_size)
        return error_set(error, PS_CORRUPT, "%s has %" PRIu64 " bytes instead of %" PRIu64, path,
                         data_file->file.size, manifest->file_size);
    if (manifest->header_size > manifest->file_size ||
        tensors_place(data_file->tensors) != manifest->file_size - manifest->header_size)
        return error_set(error, PS_CORRUPT, "%s does not match its manifest", path);
    TRY(check_header(data_file, error));
    start_cursors(data_file);
    *datap = g_steal_pointer(&data_file);
    return PS_OK;
}

static PsStatus damaged(const PsDataFile *data_file, const PsSavedVariable *variable, size_t tensor,
                        PsError *error)
{
    return error_set(error, PS_CORRUPT, "%s is damaged: tensor '%s/%s' does not match its checksum",
                     data_file->file.path, variable->definition.name, saved_tensor_name(variable, tensor));
}

static PsStatus read_batch(PsDataFile *data_file, size_t index, PsBatch *batch, PsError *error)
{
    const PsSavedVariable *variable = variable_at(data_file, index);
    const PsDefinition *definition = &variable->definition;
    PsCursor *cursors = data_file->cursors[index];
    size_t first = batch->removes ? TENSOR_REMOVED : TENSOR_KEYS, n_elements = 0;
    batch->n_keys = MIN(batch->capacity, cursors[first].left / sizeof(int64_t));
    for (size_t t = first; t < (batch->removes ? TENSOR_KEYS : saved_end_tensor(variable)); t++) {
        if (t == TENSOR_VALUES && !definition->width) {
            if ((uint64_t)batch->keys[0] >= definition_n_blocks(definition))
                return damaged(data_file, variable, TENSOR_KEYS, error);
            n_elements = definition_block_elements(definition, (uint32_t)batch->keys[0]);
        }
        if (t >= TENSOR_VALUES)
            batch->sizes[t - TENSOR_VALUES] =
                batch->n_keys * plane_size(&variable->layout.planes[t - TENSOR_VALUES], n_elements);
        struct iovec piece = piece_of(batch, t);
        if (piece.iov_len > cursors[t].left)
            return damaged(data_file, variable, TENSOR_KEYS, error);
        TRY(file_read(&data_file->file, cursors[t].offset, piece.iov_base, piece.iov_len, error));
        advance(&cursors[t], piece.iov_base, piece.iov_len);
    }
    return PS_OK;
}

/* One variable's way out of the file. Its threads take turns at reading, and run the sink side by side. */
typedef struct {
    PsDataFile *data_file;
    size_t index;
    bool removals; /* it reads these, or else the rest */
    const PsBatchSink *sink;
    pthread_mutex_t lock; /* guards the data_file and `error` */
    PsError error;
} PsReading;

/* Notes how the last batch fared, and returns whether there is another. */
static bool read_next(PsReading *reading, PsBatch *batch, const PsError *last)
{
    LOCK(&reading->lock);
    if (reading->error.status == PS_OK && last->status != PS_OK) {
        reading->error = *last;
        error_prefix(&reading->error, "%s: variable '%s'", reading->data_file->file.path,
                     variable_at(reading->data_file, reading->index)->definition.name);
    }
    return reading->error.status == PS_OK &&
           reading->data_file->cursors[reading->index][batch->removes ? TENSOR_REMOVED : TENSOR_KEYS].left &&
           read_batch(reading->data_file, reading->index, batch, &reading->error) == PS_OK;
}

static void *read_batches(void *object)
{
    PsReading *reading = object;
    const PsSavedVariable *variable = variable_at(reading->data_file, reading->index);
    g_autofree PsBatch *batch = batch_new(&variable->definition, &variable->layout);
    if (reading->removals)
        *batch = (PsBatch){.keys = batch->keys, .removes = true, .capacity = batch->capacity};
    for (PsError error = {0}; read_next(reading, batch, &error);)
        error.status = reading->sink ? reading->sink->take(reading->sink->object, batch, &error) : PS_OK;
    return NULL;
}

PsStatus data_file_read(PsDataFile *data_file, size_t index, const PsBatchSink *sink, PsError *error)
{
    const PsSavedVariable *variable = variable_at(data_file, index);
    PsReading reading = {data_file, index, true, sink, PTHREAD_MUTEX_INITIALIZER};
    if (variable->n_removed) /* first, since an id may have come back */
        read_batches(&reading);
    reading.removals = false;
    pthread_t helpers[MAX_HELPERS];
    size_t n_helpers = 0, n_wanted = MIN(variable->n_keys / ROWS_A_HELPER, host_cores() - 1);
    while (sink && sink->concurrent && n_helpers < MIN(n_wanted, MAX_HELPERS) &&
           pthread_create(&helpers[n_helpers], NULL, read_batches, &reading) == 0)
        n_helpers++;
    read_batches(&reading);
    while (n_helpers)
        pthread_join(helpers[--n_helpers], NULL);
    if (reading.error.status != PS_OK)
        return (*error = reading.error).status;

    const PsCursor *cursors = data_file->cursors[index];
    for (size_t t = saved_first_tensor(variable); t < saved_end_tensor(variable); t++)
        if (cursors[t].left || cursors[t].checksum != variable->checksums[t])
            return damaged(data_file, variable, t, error);
    return PS_OK;
}
