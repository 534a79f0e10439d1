#include "common/wire/holes.h"

#include "common/base/reader.h"

size_t holes_list_pieces(const PsHoles *holes, uint8_t *begin, const uint8_t *end, struct iovec *pieces)
{
    size_t n_pieces = 0;
    for (const PsHole *hole = holes->holes; hole < holes->holes + holes->n_holes; hole++) {
        uint8_t *first = MAX(hole->at, begin);
        const uint8_t *last = MIN(hole->at + hole->size, end);
        if (first >= last)
            continue;
        if (begin < first)
            pieces[n_pieces++] = (struct iovec){begin, (size_t)(first - begin)};
        pieces[n_pieces++] = (struct iovec){hole->bytes + (first - hole->at), (size_t)(last - first)};
        begin = first + (last - first);
    }
    if (begin < end)
        pieces[n_pieces++] = (struct iovec){begin, (size_t)(end - begin)};
    return n_pieces;
}

void holes_fill(PsHoles *holes, uint8_t *begin, const uint8_t *end)
{
    struct iovec pieces[MAX_PIECES];
    PsReader bytes = reader_of_pieces(pieces, holes_list_pieces(holes, begin, end, pieces));
    reader_read(&bytes, begin, bytes.size);
    holes->n_holes = 0;
}
