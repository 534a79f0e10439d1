/* A session's operation that erases ids of a table from this shard: from memory, at the step of a hold, and
 * then from every checkpoint, while training goes on. No checkpoint is taken or restored in between. It needs
 * no attachment. sessions/session.h says how to call an operation. */
#pragma once

#include "server/checkpoint/checkpoints.h"
#include "server/engine/sessions/session.h"

typedef struct {
    uint64_t ticket; /* of the hold, and of the ids that the session has been sent */
    int64_t step;
    const char *table;
    uint64_t n_ids;
} PsEraseRequest;

/* As ps.v1.Erasure. */
typedef struct {
    bool found;
    uint64_t n_rows, n_rewritten;
} PsEraseResult;

PsStatus session_erase(PsSession *session, PsCheckpoints *checkpoints, const PsEraseRequest *request,
                       PsEraseResult *result, PsError *error);
