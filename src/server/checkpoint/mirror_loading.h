/* Makes a checkpoint a follower's next version. Readers go on meanwhile, with the one that it has. */
#pragma once

#include "server/checkpoint/job_files.h"

/* `chain` is as for chain_read(). It blocks, and takes the mirror's writer lock and the job's. */
PsStatus mirror_loading_run(PsJob *job, const GPtrArray *chain, PsError *error);
