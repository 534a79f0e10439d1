/* psctl switchover and promote, and how psctl shows a pair. */
#pragma once

#include "psctl/survey.h"

/* Adds "primary", "standby" and "pair" to a server's status, and returns that. */
JsonObject *pair_add_to_json(JsonObject *object, const PsSurveyed *server);
void pair_print(const Ps__V1__PairStatus *pair);

/* As survey_statuses(), and fails unless every shard has a standby in sync by the timeout. */
PsStatus pairs_await_sync(PsInvocation *invocation, GPtrArray **serversp, PsError *error);
/* Returns once that psd is the primary. The invocation is not connected, before or afterwards. */
PsStatus pair_promote(PsInvocation *invocation, const char *address, PsError *error);
