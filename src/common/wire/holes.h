/* The large payloads of a frame that lie in a caller's buffer, so that a socket can read or write them there.
 * The frame keeps a *hole* for each, which can be filled later if the caller wants its buffer back. */
#pragma once

#include <sys/uio.h>

#include "common/base/base.h"

#define MIN_HOLE (16 * KIB) /* fewer bytes are as cheap to copy */
#define MAX_HOLES 64

typedef struct {
    uint8_t *at; /* in the frame */
    uint8_t *bytes;
    size_t size;
} PsHole;

/* Start from all zeros. */
typedef struct {
    size_t n_holes;
    PsHole holes[MAX_HOLES]; /* by rising `at` */
} PsHoles;

#define MAX_PIECES (2 * MAX_HOLES + 1)

/* Returns false if the bytes are to be copied after all. `holes` may be NULL. */
static inline bool holes_add(PsHoles *holes, uint8_t *at, const void *bytes, size_t size)
{
    if (size < MIN_HOLE || !holes || holes->n_holes == MAX_HOLES)
        return false;
    holes->holes[holes->n_holes++] = (PsHole){at, (uint8_t *)bytes, size};
    return true;
}

/* Lists where the frame's bytes from `begin` up to `end` lie, in at most MAX_PIECES. Returns how many. */
size_t holes_list_pieces(const PsHoles *holes, uint8_t *begin, const uint8_t *end, struct iovec *pieces);
/* Copies what lies between `begin` and `end` into the frame, and forgets all the holes. */
void holes_fill(PsHoles *holes, uint8_t *begin, const uint8_t *end);
