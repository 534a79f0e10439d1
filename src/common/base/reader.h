/* A cursor over bytes that lie in several pieces, as gRPC delivers them. It owns nothing, and a copy reads
 * on by itself. */
#pragma once

#include <sys/uio.h>

#include "common/base/copy.h"

typedef struct {
    const struct iovec *piece;
    size_t offset; /* within that piece */
    size_t size;   /* bytes left in all */
} PsReader;

static inline PsReader reader_of_piece(const struct iovec *piece)
{
    return (PsReader){.piece = piece, .size = piece->iov_len};
}

/* Copies the next bytes, or skips them if `out` is NULL. The caller has checked that `size` bytes are left.
 */
static inline void reader_read(PsReader *reader, void *out, size_t size)
{
    g_assert(size <= reader->size);
    reader->size -= size;
    for (size_t done = 0; done < size;) {
        if (reader->offset == reader->piece->iov_len) {
            reader->piece++;
            reader->offset = 0;
            continue;
        }
        size_t n = MIN(size - done, reader->piece->iov_len - reader->offset);
        if (out)
            copy_values((uint8_t *)out + done, (const uint8_t *)reader->piece->iov_base + reader->offset, n);
        reader->offset += n;
        done += n;
    }
}

/* Skips the next bytes, and returns a reader of them alone. */
static inline PsReader reader_take(PsReader *reader, size_t size)
{
    PsReader taken = {reader->piece, reader->offset, size};
    reader_read(reader, NULL, size);
    return taken;
}
