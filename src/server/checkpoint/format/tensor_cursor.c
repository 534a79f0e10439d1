#include "server/checkpoint/format/tensor_cursor.h"

PsCursor cursor_new(uint64_t offset, uint64_t size)
{
    return (PsCursor){.offset = offset, .left = size, .checksum = XXH3_64bits("", 0)};
}

void cursor_clear(PsCursor *cursor)
{
    if (cursor->hash)
        XXH3_freeState(g_steal_pointer(&cursor->hash));
}

void cursor_advance(PsCursor *cursor, const void *bytes, size_t size)
{
    cursor->offset += size;
    cursor->left -= size;
    if (!cursor->hash && !cursor->left) {
        cursor->checksum = XXH3_64bits(bytes, size);
        return;
    }
    if (!cursor->hash)
        XXH3_64bits_reset(cursor->hash = XXH3_createState());
    XXH3_64bits_update(cursor->hash, bytes, size);
    if (cursor->left)
        return;
    cursor->checksum = XXH3_64bits_digest(cursor->hash);
    cursor_clear(cursor);
}

void cursors_init(PsCursor cursors[MAX_TENSORS], const PsSavedVariable *variable, PsSections starts)
{
    memset(cursors, 0, MAX_TENSORS * sizeof *cursors);
    EACH_TENSOR (t, variable) {
        PsSavedTensor tensor = saved_tensor(variable, t);
        cursors[t] = cursor_new(starts.bytes[tensor.section], tensor.size);
        cursors[t].section = tensor.section;
        starts.bytes[tensor.section] += tensor.size;
    }
}

void cursors_clear(PsCursor cursors[MAX_TENSORS])
{
    for (size_t t = 0; t < MAX_TENSORS; t++)
        cursor_clear(&cursors[t]);
}

struct iovec batch_piece(const PsBatch *batch, size_t tensor)
{
    if (tensor <= TENSOR_KEYS)
        return (struct iovec){batch->keys, batch->n_keys * sizeof *batch->keys};
    if (tensor == TENSOR_UPDATES)
        return (struct iovec){batch->updates, batch->n_keys * sizeof *batch->updates};
    return (struct iovec){batch->planes[tensor - TENSOR_VALUES], batch->sizes[tensor - TENSOR_VALUES]};
}
