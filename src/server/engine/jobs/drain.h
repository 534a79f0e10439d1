/* When a shard that drains may stop. A step must be applied on all shards or on none, and shards never talk
 * to each other. So each trainer holds back its next step, and says how far it has come and which of its
 * writes and steps still lack some shard's answer. */
#pragma once

#include "server/engine/jobs/engine.h"

/* PS_PENDING while a trainer has yet to pause, or a step or a declaration that can be finished is not.
 * `error` then says which. */
PsStatus drain_check(PsEngine *engine, PsError *error);
