/* What a paused trainer tells the shards that drain: its step, the oldest write that has no answer, and
 * whether it holds calls back.  */
#pragma once

#include "client/core/link.h"

/* `ordered` has the schedule's ordered calls, and `step` is how many steps it has sent. */
Ps__V1__Pause pause_summarize(const GQueue *ordered, int64_t step);
/* Returns the call that tells the summary to the shard behind this first lane, for the caller to submit.
 * Returns NULL if that shard is not draining, or has heard the same before. */
PsCall *pause_new_notice(PsLink *link, Ps__V1__Pause pause);
