/* What a trainer that is paused tells the shards that drain (src/server/engine/jobs/drain.h). */
#pragma once

#include "client/core/schedule.h"

/* Sends a ps.v1.Pause to each of them that has not heard the schedule's present state. */
void pause_tell(PsSchedule *schedule);
