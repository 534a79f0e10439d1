/* The bytes of an ENTRY_BATCH: this head, the keys, each plane that it has, and the counts of updates, unless
 * it removes. Each is padded to a multiple of 8. */
#pragma once

#include "common/wire/batch.h"

typedef struct {
    uint32_t n_keys;
    uint32_t removes;
    uint32_t sizes[MAX_PLANES + 1]; /* the last is 0 */
} PsBatchHead;

G_STATIC_ASSERT(sizeof(PsBatchHead) == 40);
