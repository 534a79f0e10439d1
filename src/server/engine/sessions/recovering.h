/* What a trainer needs of a job between two runs, for joining.c: a look at it that stays true until the next
 * run begins, and rolling it back. The job is locked. */
#pragma once

#include "server/engine/sessions/attach.h"
#include "server/engine/sessions/session.h"

PsAttachment recovery_look(PsJob *job);
/* Ends the run if its number is `last` or lower, and passes once no run that has failed is left. */
PsStatus recovery_end_stale_run(PsSession *session, uint64_t last);
/* Passes once the trainer may join or begin a run, or sets `*againp` if it has to look at the shards again.
 */
PsStatus recovery_prepare_run(PsSession *session, const PsAttach *attach, bool *againp, PsError *error);
