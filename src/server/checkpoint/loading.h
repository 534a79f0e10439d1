/* Reads a checkpoint into a job, for tasks.c. */
#pragma once

#include "server/engine/jobs/job.h"

/* The job is empty and unlocked. It gets all of the checkpoint, or none of it. */
PsStatus loading_run(PsJob *job, const PsCheckpointDir *dir, uint64_t id, PsError *error);
