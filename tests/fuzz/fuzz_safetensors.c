/* A safetensors file from anywhere, as psctl import reads it. Each tensor that is accepted must lie in the
 * file. If the first byte is odd, the header's length is made to suit the first piece. */
#include <sys/mman.h>

#include "fuzz.h"
#include "server/checkpoint/format/safetensors.h"

static void append(PsFile *file, const void *bytes, size_t size)
{
    PsError error;
    if (file_write(file, file->size, bytes, size, &error) != PS_OK)
        g_error("%s", error.message);
    file->size += size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    PsInput input = {data, size};
    bool mends_length = input_byte(&input) & 1;
    PsInput header = input_piece(&input);
    g_auto(PsFile) file = {memfd_create("model", MFD_CLOEXEC), g_strdup("model")};
    if (mends_length)
        append(&file, &(uint64_t){header.size}, sizeof(uint64_t));
    append(&file, header.data, header.size);
    append(&file, input.data, input.size);

    g_autoptr(GArray) tensors = tensors_new();
    g_autoptr(GHashTable) metadata = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    uint64_t header_size = 0;
    if (safetensors_read_header(&file, tensors, metadata, &header_size, &(PsError){0}) != PS_OK)
        return 0;
    for (size_t i = 0; i < tensors->len; i++) {
        const PsTensorEntry *tensor = &g_array_index(tensors, PsTensorEntry, i);
        double n_bytes = (double)dtypes[tensor->dtype].size;
        for (size_t dim = 0; dim < tensor->n_dims; dim++)
            n_bytes *= (double)tensor->shape[dim];
        g_assert(n_bytes == (double)tensor->size);
        g_assert((double)header_size + (double)tensor->offset + n_bytes <= (double)file.size);
    }
    return 0;
}
