/* Erasing ids of a table from all shards and their checkpoints. Any thread, without the client's lock. */
#pragma once

#include "client/api/client.h"

typedef struct {
    uint64_t n_rows;      /* that were in memory */
    uint64_t n_rewritten; /* shards' parts of checkpoints */
} PsErased;

/* As ps_erase(). The client need not be attached. */
PsStatus client_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids, PsErased *erased,
                      PsError *error);
