/* The receipts of unary calls that carried a request id, so that a repeat is answered and not applied. Each
 * is kept for ten minutes. Any thread may call anything. */
#pragma once

#include "server/base/receipts.h"
#include "server/engine/jobs/engine.h"

typedef struct PsRequestIds PsRequestIds;

PsRequestIds *request_ids_new(PsEngine *engine);
/* At a takeover. They are kept for the whole time again. */
void request_ids_load(PsRequestIds *ids, PsReplica *replica, PsItems *items);
void request_ids_free(PsRequestIds *ids);
void request_ids_tick(PsRequestIds *ids, PsTime now);

typedef PsStatus (*PsUnaryAttempt)(void *object, PsMilestone *answerablep, PsError *error);

/* Runs `attempt` unless `key` has a receipt, and returns the outcome either way. PS_PENDING leaves no
 * receipt. */
PsStatus request_ids_run_once(PsRequestIds *ids, const char *job, const char *key, PsUnaryAttempt attempt,
                              void *object, PsMilestone *answerablep, PsError *error);
/* The call was done, but has failed while it waited to be answerable. Its repeats get this failure. */
void request_ids_fail(PsRequestIds *ids, const char *key, const PsError *failure);
