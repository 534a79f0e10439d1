#include "common/wire/holes.h"

#include <string.h>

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
    size_t n_pieces = holes_list_pieces(holes, begin, end, pieces);
    for (size_t i = 0; i < n_pieces; begin += pieces[i++].iov_len)
        if (pieces[i].iov_base != begin)
            memcpy(begin, pieces[i].iov_base, pieces[i].iov_len);
    holes->n_holes = 0;
}
