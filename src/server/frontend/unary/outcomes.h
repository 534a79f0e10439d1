/* The outcomes of unary calls that carried a request id, so that a repeat is answered and not applied. Each
 * is kept for ten minutes and counts against the memory budget. Any thread may call anything. */
#pragma once

#include "server/base/budget.h"

typedef struct PsOutcomes PsOutcomes;

PsOutcomes *outcomes_new(PsBudget *budget);
void outcomes_free(PsOutcomes *outcomes);
void outcomes_tick(PsOutcomes *outcomes, PsTime now);

/* Runs `attempt` unless `key` has an outcome, and returns the outcome either way. PS_PENDING is not kept. */
PsStatus outcomes_once(PsOutcomes *outcomes, const char *key, PsTime now,
                       PsStatus (*attempt)(void *object, PsError *error), void *object, PsError *error);
