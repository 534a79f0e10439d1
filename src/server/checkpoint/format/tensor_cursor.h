/* A tensor of a data file that is being written or read from front to back, and its checksum. */
#pragma once

#include <sys/uio.h>
#include <xxhash.h>

#include "server/checkpoint/format/manifest.h"

#define HASH_STATE_SIZE ((size_t)640) /* what XXH3_createState() allocates */

typedef struct {
    uint64_t offset, left;
    unsigned section;
    XXH3_state_t *hash; /* only between the first and the last of several pieces */
    uint64_t checksum;  /* once nothing is left */
} PsCursor;

PsCursor cursor_new(uint64_t offset, uint64_t size);
void cursor_clear(PsCursor *cursor);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsCursor, cursor_clear)

/* Passes over the tensor's next bytes. */
void cursor_advance(PsCursor *cursor, const void *bytes, size_t size);

/* A cursor for each tensor of a variable whose first byte in each section is at `starts`. The cursors of
 * tensors that the variable does not have are all zeros. */
void cursors_init(PsCursor cursors[MAX_TENSORS], const PsSavedVariable *variable, PsSections starts);
void cursors_clear(PsCursor cursors[MAX_TENSORS]);

/* The bytes of a batch that belong to this tensor. */
struct iovec batch_piece(const PsBatch *batch, size_t tensor);
