/* The calls that the library makes for itself and waits for, such as those of a declaration or a checkpoint.
 * ps_wait() neither waits for them nor hears of their failures. Any thread may call these functions, without
 * the client's lock. Each takes over its call. */
#pragma once

#include "client/api/client.h"

/* Makes the call and waits for it. Unless the call has a timeout of its own, it gets the client's, which
 * slides if the operation is lengthy. */
PsStatus client_run(PsClient *client, PsCall *call, PsTime deadline, PsError *error);
/* As client_run(), and returns the shards' unpacked answers by shard, with NULL where a shard was not asked.
 * Without a `type`, the answers are GBytes. */
PsStatus client_ask(PsClient *client, PsCall *call, PsTime deadline, const ProtobufCMessageDescriptor *type,
                    GPtrArray **answersp, PsError *error);

typedef struct {
    PsFuture *future;
    GPtrArray *packed; /* the answers as they come */
} PsPendingAsk;

/* The two halves of client_ask(). The call keeps its place among the user's, unless it is marked unordered.
 */
PsStatus client_ask_begin(PsClient *client, PsCall *call, PsTime deadline, PsPendingAsk *pending,
                          PsError *error);
PsStatus client_ask_end(PsClient *client, PsPendingAsk *pending, const ProtobufCMessageDescriptor *type,
                        GPtrArray **answersp, PsError *error);

/* ---- For those who hold the shards at a step ---- */

/* Makes a call that the shards can do without, and waits a second for it at most. */
void client_try(PsClient *client, PsCall *call);
/* Waits until client_ask_end() need not, and calls `renew` every few seconds meanwhile. */
void client_await_renewing(PsClient *client, const PsPendingAsk *pending, void (*renew)(void *object),
                           void *object);

/* This one is called with the client locked. An interrupt ends it. */
void client_sleep(PsClient *client, PsTime until);

#define MAX_BACK_OFF (200 * MILLISECOND)

/* After PS_BUSY: waits for a random time, so that two clients do not keep colliding, and returns whether to
 * try again. Unless `timeout` is 0, the deadline moves to that long after the shards' last progress. */
bool client_back_off(PsClient *client, PsTime *deadlinep, PsTime timeout, PsError *error);
