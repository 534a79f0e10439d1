/* The counts of all variables are known at the start, and with them the place of every tensor. So the header
 * is written first, and each batch goes to its place whenever it comes.
 *
 * Most batches come in the order of the variables, and then each section of the file fills from front to
 * back. A buffer for each section gathers those pieces, so that a small variable costs no system call. A
 * variable has cursors only from its first batch to its last. */
#include "server/checkpoint/format/data_writer.h"

#include "server/checkpoint/format/json_print.h"
#include "server/checkpoint/format/manifest_cache.h"
#include "server/checkpoint/format/manifest_writer.h"
#include "server/checkpoint/format/safetensors.h"
#include "server/checkpoint/format/tensor_cursor.h"
#include "server/checkpoint/format/text_writer.h"

#define BUFFER_SIZE (64 * KIB)
#define CURSORS_SIZE (MAX_TENSORS * (sizeof(PsCursor) + HASH_STATE_SIZE))

/* Where a variable lies in the file. */
typedef struct {
    PsSections starts;
    PsCursor *cursors;
} PsPlacement;

typedef struct {
    uint64_t offset;
    size_t size;
    uint8_t bytes[BUFFER_SIZE];
} PsWriteBuffer;

struct PsDataWriter {
    PsManifest *manifest;
    PsSavedVariable *variables;
    PsPlacement *placements;
    size_t n_variables;
    uint64_t left; /* bytes of tensors that have yet to come */
    PsFile file;
    PsCharge charge;
    PsWriteBuffer *buffers; /* by section */
};

/* ---- The header ---- */

static PsStatus name_tensors(const PsDataWriter *writer, PsTextWriter *text, PsError *error)
{
    PsSections next = sections_starts(&writer->manifest->sizes, 0);
    bool first = true;
    for (size_t i = 0; i < writer->n_variables && text->size <= MAX_HEADER; i++) {
        const PsSavedVariable *variable = &writer->variables[i];
        saved_prefetch(writer->variables, i, writer->n_variables);
        char name[MAX_NAME * MAX_ESCAPE_SIZE];
        size_t name_size = (size_t)(print_escaped(name, variable->definition->name) - name);
        EACH_TENSOR (t, variable) {
            PsSavedTensor tensor = saved_tensor(variable, t);
            char *at = print_raw(first ? text->end : print_raw(text->end, ","), "\"");
            at = print_raw(print_escaped(print_raw(mempcpy(at, name, name_size), "/"), tensor.name), "\"");
            at = safetensors_print_entry(at, tensor.dtype, tensor.shape, tensor.n_dims,
                                         next.bytes[tensor.section], tensor.size);
            next.bytes[tensor.section] += tensor.size;
            first = false;
            TRY(text_writer_add(text, at, error));
        }
    }
    return PS_OK;
}

/* psd finds the tensors by the manifest, and the header is for other programs. So a model with more tensors
 * than a header can name is still saved, under a header that calls all its bytes one tensor. */
static PsStatus name_packed_tensor(const PsDataWriter *writer, PsTextWriter *text, PsError *error)
{
    uint64_t size = sections_total(&writer->manifest->sizes);
    char *at = print_string(text->end, "", PACKED_TENSOR);
    return text_writer_add(text, safetensors_print_entry(at, PS_UINT8, &(int64_t){(int64_t)size}, 1, 0, size),
                           error);
}

/* Sets the manifest's size and checksum of the header. Without a file it only measures. The header begins
 * with its own length, so it has to be measured before it is written. */
static PsStatus print_header(PsDataWriter *writer, const PsFile *file, bool packed, PsError *error)
{
    PsManifest *manifest = writer->manifest;
    g_auto(PsTextWriter) text;
    text_writer_init(&text, file, writer->charge.budget);
    uint64_t length = manifest->header_size - sizeof length;
    TRY(text_writer_add(&text, print_raw(mempcpy(text.end, &length, sizeof length), "{"), error));
    TRY(packed ? name_packed_tensor(writer, &text, error) : name_tensors(writer, &text, error));
    char *at = print_raw(text.end, "}");
    while ((text.size + (size_t)(at - text.buffer)) % 8)
        *at++ = ' ';
    TRY(text_writer_add(&text, at, error));
    TRY(text_writer_finish(&text, &manifest->header_checksum, error));
    manifest->header_size = text.size;
    return PS_OK;
}

static PsStatus write_header(PsDataWriter *writer, PsError *error)
{
    TRY(print_header(writer, NULL, false, error));
    bool packed = writer->manifest->header_size > MAX_HEADER;
    if (packed)
        TRY(print_header(writer, NULL, true, error));
    return print_header(writer, &writer->file, packed, error);
}

/* ---- The tensors ---- */

static void place_variables(PsDataWriter *writer)
{
    PsManifest *manifest = writer->manifest;
    PsSections next = sections_starts(&manifest->sizes, manifest->header_size);
    uint64_t empty_checksum = XXH3_64bits("", 0);
    for (size_t i = 0; i < writer->n_variables; i++) {
        writer->placements[i].starts = next;
        sections_add(&next, &writer->variables[i]);
        for (size_t t = 0; t < MAX_TENSORS; t++)
            writer->variables[i].checksums[t] = empty_checksum;
    }
    writer->left = sections_total(&manifest->sizes);
    manifest->file_size = manifest->header_size + writer->left;
}

PsStatus data_writer_open(PsManifest *manifest, PsSavedVariable *variables, size_t n_variables,
                          PsBudget *budget, PsDataWriter **writerp, PsError *error)
{
    g_autoptr(PsDataWriter) writer = g_new(PsDataWriter, 1);
    *writer = (PsDataWriter){
        .manifest = manifest,
        .variables = variables,
        .placements = g_new0(PsPlacement, n_variables),
        .n_variables = n_variables,
        .file = FILE_CLOSED,
        .charge = CHARGE(budget, MEMORY_MANIFESTS),
        .buffers = g_new0(PsWriteBuffer, N_SECTIONS),
    };
    charge_force(&writer->charge, n_variables * sizeof(PsPlacement) + N_SECTIONS * sizeof(PsWriteBuffer));
    manifest->sizes = (PsSections){0};
    for (size_t i = 0; i < n_variables; i++)
        sections_add(&manifest->sizes, &variables[i]);

    g_autofree char *path = g_build_filename(manifest->directory, DATA_FILE, NULL);
    TRY(file_create(&writer->file, path, error));
    TRY(write_header(writer, error));
    place_variables(writer);
    *writerp = g_steal_pointer(&writer);
    return PS_OK;
}

static void drop_cursors(PsDataWriter *writer, PsPlacement *placement)
{
    cursors_clear(placement->cursors);
    g_clear_pointer(&placement->cursors, g_free);
    charge_refund(&writer->charge, CURSORS_SIZE);
}

void data_writer_free(PsDataWriter *writer)
{
    for (size_t i = 0; i < writer->n_variables; i++)
        if (writer->placements[i].cursors)
            drop_cursors(writer, &writer->placements[i]);
    file_close(&writer->file);
    g_free(writer->placements);
    g_free(writer->buffers);
    charge_release(&writer->charge);
    g_free(writer);
}

static PsStatus flush(PsDataWriter *writer, PsWriteBuffer *buffer, PsError *error)
{
    size_t size = buffer->size;
    buffer->size = 0;
    return size ? file_write(&writer->file, buffer->offset, buffer->bytes, size, error) : PS_OK;
}

static PsStatus write_piece(PsDataWriter *writer, const PsCursor *cursor, struct iovec piece, PsError *error)
{
    if (piece.iov_len > BUFFER_SIZE / 4)
        return file_write(&writer->file, cursor->offset, piece.iov_base, piece.iov_len, error);
    PsWriteBuffer *buffer = &writer->buffers[cursor->section];
    if (buffer->offset + buffer->size != cursor->offset || buffer->size + piece.iov_len > BUFFER_SIZE) {
        TRY(flush(writer, buffer, error));
        buffer->offset = cursor->offset;
    }
    memcpy(buffer->bytes + buffer->size, piece.iov_base, piece.iov_len);
    buffer->size += piece.iov_len;
    return PS_OK;
}

static bool is_complete(const PsCursor cursors[MAX_TENSORS])
{
    for (size_t t = 0; t < MAX_TENSORS; t++)
        if (cursors[t].left)
            return false;
    return true;
}

PsStatus data_writer_append(PsDataWriter *writer, size_t index, const PsBatch *batch, PsError *error)
{
    if (!batch->n_keys)
        return PS_OK;
    PsSavedVariable *variable = &writer->variables[index];
    PsPlacement *placement = &writer->placements[index];
    if (!placement->cursors) {
        placement->cursors = g_new(PsCursor, MAX_TENSORS);
        cursors_init(placement->cursors, variable, placement->starts);
        charge_force(&writer->charge, CURSORS_SIZE);
    }
    for (size_t t = tensor_of_keys(batch); t < tensor_after_batch(variable, batch); t++) {
        PsCursor *cursor = &placement->cursors[t];
        struct iovec piece = batch_piece(batch, t);
        g_assert(piece.iov_len <= cursor->left);
        TRY(write_piece(writer, cursor, piece, error));
        cursor_advance(cursor, piece.iov_base, piece.iov_len);
        variable->checksums[t] = cursor->checksum;
        writer->left -= piece.iov_len;
    }
    if (is_complete(placement->cursors))
        drop_cursors(writer, placement);
    return PS_OK;
}

PsStatus data_writer_finish(PsDataWriter *writer, PsError *error)
{
    g_assert(!writer->left);
    for (size_t section = 0; section < N_SECTIONS; section++)
        TRY(flush(writer, &writer->buffers[section], error));
    TRY(file_sync(&writer->file, error));
    TRY(manifest_write(writer->manifest, writer->variables, writer->n_variables, writer->charge.budget,
                       error));
    manifest_cache_add_header(writer->manifest, file_version(&writer->file));
    return PS_OK;
}
