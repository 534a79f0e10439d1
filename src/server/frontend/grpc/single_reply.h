/* Carries a call that has one request and one reply, of ps.v1 or of Paddle's protocol: it asks for the
 * request, makes attempts whenever the call is woken, and answers shortly before the deadline at the latest.
 * On a psd of a pair, the answer then waits for the standby.
 */
#pragma once

#include "server/frontend/grpc/rpc.h"

/* What it needs of a protocol's call. */
typedef struct {
    void *(*create)(PsRpc *rpc, PsWaiter *waiter);
    /* Optional. It is asked before the request is, so a stranger's is never held, and again after each wait.
     */
    PsStatus (*admit)(void *call, const char *token, PsError *error);
    bool (*is_write)(const void *call);
    /* As unary_job(). A call that has none is served by either psd of a pair. */
    const char *(*job)(const void *call);
    PsStatus (*read)(void *call, PsReader request, PsError *error);
    PsStatus (*attempt)(void *call, PsError *error);
    PsStatus (*time_out)(void *call, PsError *error);
    /* Counts the call, and hands over its reply, which is NULL for an empty message. */
    GBytes *(*end)(void *call, PsStatus status, PsTime arrived_at);
    void (*free)(void *call);
} PsSingleReplyOps;

/* For a PsRpcKind. */
void single_reply_advance(PsRpc *rpc, unsigned events, const PsSingleReplyOps *protocol);
void single_reply_stop(PsRpc *rpc);
