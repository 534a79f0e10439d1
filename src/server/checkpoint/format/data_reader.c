/* The manifest gives no offsets. A tensor follows the one before it in its section, so the reader adds up the
 * sizes of the variables that it passes. Small tensors are read through a buffer for each section, so that a
 * small variable costs no system call. */
#include "server/checkpoint/format/data_reader.h"

#include "common/base/host.h"
#include "server/checkpoint/format/manifest_cache.h"
#include "server/checkpoint/format/manifest_reader.h"
#include "server/checkpoint/format/tensor_cursor.h"

#define MAX_HELPERS 7 /* threads beside the caller's that read one variable */
#define ROWS_A_HELPER 100000
#define BUFFER_SIZE (16 * KIB)
#define HEADER_PIECE (256 * KIB)

typedef struct {
    uint64_t offset;
    size_t size;
    uint8_t bytes[BUFFER_SIZE];
} PsReadBuffer;

struct PsDataReader {
    PsManifestReader *manifest;
    const PsSavedVariable *variable;
    PsSections starts; /* of the current variable's tensors */
    PsFile file;
    PsBudget no_budget; /* for a caller that has none */
    PsCharge charge;
    PsReadBuffer buffers[N_SECTIONS];
};

/* ---- Opening ---- */

static PsStatus open_data_file(PsFile *file, const PsManifest *manifest, PsError *error)
{
    g_autofree char *path = NULL;
    TRY(manifest_locate_file(manifest->directory, DATA_FILE, &path, error));
    TRY(file_open_required(file, path, error));
    if (file->size != manifest->file_size)
        return error_set(error, PS_CORRUPT, "%s has %" PRIu64 " bytes instead of %" PRIu64, path, file->size,
                         manifest->file_size);
    if (manifest->header_size > manifest->file_size ||
        sections_total(&manifest->sizes) != manifest->file_size - manifest->header_size)
        return error_set(error, PS_CORRUPT, "%s does not match its manifest", path);
    return PS_OK;
}

/* In pieces, since psd 0.1.0 wrote headers of any size. */
static PsStatus check_header(const PsFile *file, const PsManifest *manifest, PsError *error)
{
    g_auto(PsCursor) cursor = cursor_new(0, manifest->header_size);
    g_autofree void *piece = g_malloc(MIN(cursor.left, HEADER_PIECE));
    while (cursor.left) {
        size_t size = MIN(cursor.left, HEADER_PIECE);
        TRY(file_read(file, cursor.offset, piece, size, error));
        cursor_advance(&cursor, piece, size);
    }
    bool sound = cursor.checksum == manifest->header_checksum;
    manifest_cache_add_header(manifest, sound ? file->version : (PsFileVersion){0});
    if (!sound)
        return error_set(error, PS_CORRUPT, "%s is damaged: its header does not match its checksum",
                         file->path);
    return PS_OK;
}

PsStatus data_file_check(const PsManifest *manifest, PsError *error)
{
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(open_data_file(&file, manifest, error));
    return manifest_cache_has_header(manifest, file.version) ? PS_OK : check_header(&file, manifest, error);
}

PsStatus data_reader_open(const PsManifest *manifest, GHashTable *states, PsBudget *budget,
                          PsDataReader **readerp, PsError *error)
{
    g_autoptr(PsDataReader) reader = g_new0(PsDataReader, 1);
    reader->starts = sections_starts(&manifest->sizes, manifest->header_size);
    reader->file = FILE_CLOSED;
    reader->charge = CHARGE(budget ?: &reader->no_budget, MEMORY_MANIFESTS);
    charge_force(&reader->charge, sizeof *reader + MANIFEST_READER_SIZE);
    TRY(open_data_file(&reader->file, manifest, error));
    TRY(check_header(&reader->file, manifest, error));
    TRY(manifest_reader_open(manifest, states, &reader->manifest, error));
    TRY(manifest_reader_next(reader->manifest, &reader->variable, error));
    *readerp = g_steal_pointer(&reader);
    return PS_OK;
}

void data_reader_free(PsDataReader *reader)
{
    g_clear_pointer(&reader->manifest, manifest_reader_free);
    file_close(&reader->file);
    charge_release(&reader->charge);
    g_free(reader);
}

const PsSavedVariable *data_reader_variable(const PsDataReader *reader)
{
    return reader->variable;
}

PsStatus data_reader_advance(PsDataReader *reader, PsError *error)
{
    sections_add(&reader->starts, g_steal_pointer(&reader->variable));
    return manifest_reader_next(reader->manifest, &reader->variable, error);
}

/* ---- Reading one variable ---- */

/* The threads that read a variable take turns at the file, and run the sink side by side. */
typedef struct {
    PsDataReader *reader;
    const PsBatchSink *sink;
    size_t tensor;        /* whose keys are being read */
    pthread_mutex_t lock; /* guards the reader's buffers, the cursors and `error` */
    PsCursor cursors[MAX_TENSORS];
    PsError error;
} PsReading;

static PsStatus damaged(const PsDataReader *reader, size_t tensor, PsError *error)
{
    return error_set(error, PS_CORRUPT, "%s is damaged: tensor '%s/%s' does not match its checksum",
                     reader->file.path, reader->variable->definition->name,
                     saved_tensor(reader->variable, tensor).name);
}

static PsStatus read_piece(PsDataReader *reader, const PsCursor *cursor, struct iovec piece, PsError *error)
{
    uint64_t offset = cursor->offset, available = reader->file.size - MIN(offset, reader->file.size);
    if (piece.iov_len > MIN(BUFFER_SIZE / 4, available))
        return file_read(&reader->file, offset, piece.iov_base, piece.iov_len, error);
    PsReadBuffer *buffer = &reader->buffers[cursor->section];
    if (offset < buffer->offset || offset + piece.iov_len > buffer->offset + buffer->size) {
        size_t size = MIN(BUFFER_SIZE, available);
        buffer->offset = offset;
        buffer->size = 0;
        TRY(file_read(&reader->file, offset, buffer->bytes, size, error));
        buffer->size = size;
    }
    memcpy(piece.iov_base, buffer->bytes + (offset - buffer->offset), piece.iov_len);
    return PS_OK;
}

static PsStatus read_batch(PsDataReader *reader, PsCursor *cursors, PsBatch *batch, PsError *error)
{
    const PsSavedVariable *variable = reader->variable;
    const PsDefinition *definition = variable->definition;
    size_t first = tensor_of_keys(batch), n_elements = 0;
    batch->n_keys = MIN(batch->capacity, cursors[first].left / sizeof(int64_t));
    for (size_t t = first; t < tensor_after_batch(variable, batch); t++) {
        if (t == TENSOR_VALUES && !definition->width) {
            if ((uint64_t)batch->keys[0] >= definition_n_blocks(definition))
                return damaged(reader, TENSOR_KEYS, error);
            n_elements = definition_block_elements(definition, (uint32_t)batch->keys[0]);
        }
        if (t >= TENSOR_VALUES)
            batch->sizes[t - TENSOR_VALUES] =
                batch->n_keys * plane_size(&variable->layout->planes[t - TENSOR_VALUES], n_elements);
        struct iovec piece = batch_piece(batch, t);
        if (piece.iov_len > cursors[t].left)
            return damaged(reader, TENSOR_KEYS, error);
        TRY(read_piece(reader, &cursors[t], piece, error));
        cursor_advance(&cursors[t], piece.iov_base, piece.iov_len);
    }
    return PS_OK;
}

/* Notes how the sink fared with this thread's last batch, and returns whether another batch was read. */
static bool read_next(PsReading *reading, PsBatch *batch, const PsError *last)
{
    LOCK(&reading->lock);
    PsDataReader *reader = reading->reader;
    if (reading->error.status == PS_OK && last->status != PS_OK) {
        reading->error = *last;
        error_prefix(&reading->error, "%s: variable '%s'", reader->file.path,
                     reader->variable->definition->name);
    }
    return reading->error.status == PS_OK && reading->cursors[reading->tensor].left >= sizeof(int64_t) &&
           read_batch(reader, reading->cursors, batch, &reading->error) == PS_OK;
}

static void *read_batches(void *object)
{
    PsReading *reading = object;
    const PsSavedVariable *variable = reading->reader->variable;
    uint64_t n_keys = saved_length(variable, reading->tensor);
    g_autofree PsBatch *batch = reading->tensor == TENSOR_KEYS
                                    ? batch_new_sized(variable->definition, variable->layout, n_keys)
                                    : batch_new_for_keys(n_keys);
    batch->removes = reading->tensor == TENSOR_REMOVED;
    batch->is_admission = reading->tensor == TENSOR_ADMISSION;
    size_t allocated = batch->allocated;
    charge_force(&reading->reader->charge, allocated);
    for (PsError error = {0}; read_next(reading, batch, &error);)
        error.status = reading->sink ? reading->sink->take(reading->sink->object, batch, &error) : PS_OK;
    charge_refund(&reading->reader->charge, allocated);
    return NULL;
}

static void read_with_helpers(PsReading *reading)
{
    pthread_t helpers[MAX_HELPERS];
    bool concurrent = reading->sink && reading->sink->concurrent;
    size_t n_helpers = 0, n_wanted = concurrent ? reading->reader->variable->n_keys / ROWS_A_HELPER : 0;
    if (n_wanted)
        n_wanted = MIN(n_wanted, host_cores() - 1);
    while (n_helpers < MIN(n_wanted, MAX_HELPERS) &&
           pthread_create(&helpers[n_helpers], NULL, read_batches, reading) == 0)
        n_helpers++;
    read_batches(reading);
    while (n_helpers)
        pthread_join(helpers[--n_helpers], NULL);
}

PsStatus data_reader_read(PsDataReader *reader, const PsBatchSink *sink, PsError *error)
{
    const PsSavedVariable *variable = reader->variable;
    PsReading reading = {.reader = reader, .sink = sink, .lock = PTHREAD_MUTEX_INITIALIZER};
    cursors_init(reading.cursors, variable, reader->starts);
    for (; reading.tensor < TENSOR_KEYS; reading.tensor++) /* a removed id may have come back as a row */
        if (saved_length(variable, reading.tensor))
            read_batches(&reading);
    if (variable->n_keys)
        read_with_helpers(&reading);
    cursors_clear(reading.cursors);
    if (reading.error.status != PS_OK)
        return error_pass(error, &reading.error);

    EACH_TENSOR (t, variable)
        if (reading.cursors[t].left || reading.cursors[t].checksum != variable->checksums[t])
            return damaged(reader, t, error);
    return PS_OK;
}
