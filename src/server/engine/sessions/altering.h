/* Changing a variable that exists, on all shards at one step. The client holds the job (holding.h), and then
 * leads every shard through three operations, so that one shard's refusal leaves all as they were:
 *
 * 1. A *trial* says what the variable is here, and checks the optimizer.
 * 2. *Staging* makes the new part beside the old one, on a background thread. Only this can fail for memory.
 * 3. The *commit* gives the new part the name, and ends the hold. Sessions follow from the old part to it.
 *
 * They need no attachment. session.h says how to call an operation. */
#pragma once

#include "server/engine/sessions/session.h"

/* `training` is NULL to keep the optimizer, or else has one with its `reduce`, `scale` and `on_arrival`.
 * `definition` gets the variable's with that, and `*retrainsp` whether it is another. */
PsStatus session_try_alteration(PsSession *session, uint64_t ticket, const char *name, const PsSpec *training,
                                PsDefinition *definition, bool *retrainsp, PsError *error);
/* Unless it `retrains`, or this shard has missed an earlier alteration, the optimizer stays as it is tuned.
 */
PsStatus session_stage_alteration(PsSession *session, uint64_t ticket, int64_t step,
                                  const PsDefinition *definition, bool retrains, PsError *error);
PsStatus session_commit_alteration(PsSession *session, uint64_t ticket, PsError *error);
