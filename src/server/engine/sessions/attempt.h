/* One try at an operation (see session.h). It lies in the session. */
#pragma once

#include "server/base/receipts.h"

typedef struct {
    PsWaiter *waiter;
    uint64_t id;

    /* As the attempt began, so that session_watch() can tell what it has missed. */
    bool was_revoked;
    uint64_t n_stop_changes;

    /* The operation is pending, and only the server's own work stands in its way: a step that is being
     * applied, or a snapshot's copies. So the wait ends whatever this or any other client sends. */
    bool awaits_server;
    /* The operation is done, and may be answered only after this. */
    PsMilestone answerable;
    /* The tag of the follower's version that it has read, or 0. */
    int64_t version;
} PsAttempt;

/* Passes the status on, and marks a PS_PENDING as such a wait. */
static inline PsStatus attempt_awaits_server(PsAttempt *attempt, PsStatus status)
{
    attempt->awaits_server |= status == PS_PENDING;
    return status;
}
