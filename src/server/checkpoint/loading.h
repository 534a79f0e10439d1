/* Reads a checkpoint into a job. It blocks on the disk, and the job is unlocked. */
#pragma once

#include "server/checkpoint/job_files.h"

/* The job is empty, or a follower's. It gets all of the checkpoint, or none of it. */
PsStatus loading_run(const PsJobFiles *files, const PsCheckpointDir *dir, uint64_t id, PsError *error);
/* At the server's start: loads the newest good checkpoint, except on a follower. Fails if there are some and
 * none loads, or if the system cannot read one. */
PsStatus loading_start_up(const PsJobFiles *files, const PsCheckpointDir *dir, PsError *error);
/* For a follower whose shards do not answer: loads its newest checkpoint, if it has one and no version. A
 * failure is only logged. Returns false if other work on the job's disk is in the way. */
bool loading_start_follower(const PsJobFiles *files);
