/* The regions that one connection through shared memory has had mapped: files with the client's own buffers
 * (docs/protocol.md). The client can change any byte in them at any time. The connection owns the mappings,
 * and one thread at a time uses them. */
#pragma once

#include "common/wire/ring.h"
#include "server/frontend/shared_budget.h"

typedef struct {
    PsRing *ring; /* with which the files come */
    PsSharedBudget *budget;
    GHashTable *by_number; /* NULL until the first */
    bool has_warned;
} PsMappings;

void mappings_clear(PsMappings *mappings);

/* These two accept NULL for a connection of another kind. The first maps the file that the client has passed.
 */
PsStatus mappings_add(PsMappings *mappings, uint32_t number, PsError *error);
void mappings_remove(PsMappings *mappings, uint32_t number);

/* Gives the region's bytes from `offset` to its end. It accepts NULL too. */
PsStatus mappings_find(const PsMappings *mappings, uint32_t number, uint64_t offset, struct iovec *bytesp,
                       PsError *error);
