/* The client's side of a hold: it keeps all shards of a job at one step, for an alteration or an erasure. The
 * caller's thread renews it while it waits here. Any thread may have one, without the client's lock. */
#pragma once

#include "client/api/control.h"

typedef struct {
    PsClient *client;
    uint64_t ticket;
    int64_t step; /* the highest that any shard is held at */
} PsHold;

static inline PsHold hold_new(PsClient *client)
{
    return (PsHold){.client = client, .ticket = random_identity()};
}

/* Follows the client's earlier calls and last step, and waits for its turn among checkpoints. */
PsStatus hold_take(PsHold *hold, PsError *error);
/* Lets training go on after a failure, or if there is nothing to do. It waits only briefly, since a hold also
 * lapses. */
void hold_release(const PsHold *hold);

/* As client_ask_begin(), for a call that waits for no other. */
PsStatus hold_ask_begin(const PsHold *hold, PsCall *call, PsPendingAsk *pending, PsError *error);
/* As client_ask_end(). */
PsStatus hold_ask_end(const PsHold *hold, PsPendingAsk *pending, const ProtobufCMessageDescriptor *type,
                      GPtrArray **answersp, PsError *error);
/* Both, with one request for all shards. */
PsStatus hold_ask(const PsHold *hold, PsOp op, const void *request, const ProtobufCMessageDescriptor *type,
                  GPtrArray **answersp, PsError *error);
