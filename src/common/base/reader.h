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

static inline PsReader reader_of_pieces(const struct iovec *pieces, size_t n_pieces)
{
    PsReader reader = {.piece = pieces};
    for (size_t i = 0; i < n_pieces; i++)
        reader.size += pieces[i].iov_len;
    return reader;
}

/* Copies the next bytes, or skips them if `out` is NULL or they lie there already. The caller has checked
 * that `size` bytes are left. */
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
        const uint8_t *from = (const uint8_t *)reader->piece->iov_base + reader->offset;
        if (out && (uint8_t *)out + done != from)
            copy_values((uint8_t *)out + done, from, n);
        reader->offset += n;
        done += n;
    }
}

/* The next bytes that lie together. The reader has some left. */
static inline struct iovec reader_peek(PsReader *reader)
{
    for (; reader->offset == reader->piece->iov_len; reader->piece++)
        reader->offset = 0;
    return (struct iovec){(uint8_t *)reader->piece->iov_base + reader->offset,
                          MIN(reader->size, reader->piece->iov_len - reader->offset)};
}

/* Reads the next bytes, and returns them where they lie if they are in one piece, or else in `copy`. */
static inline void *reader_view(PsReader *reader, size_t size, void *copy)
{
    struct iovec next = size ? reader_peek(reader) : (struct iovec){copy};
    void *bytes = next.iov_len >= size ? next.iov_base : copy;
    reader_read(reader, bytes, size);
    return bytes;
}

/* Skips the next bytes, and returns a reader of them alone. */
static inline PsReader reader_take(PsReader *reader, size_t size)
{
    PsReader taken = {reader->piece, reader->offset, size};
    reader_read(reader, NULL, size);
    return taken;
}
