/* Putting something else in the place of what a job has: a checkpoint, its beginning, or nothing. These block
 * on the disk, so they run on a background thread, with the job unlocked and an activity that keeps the
 * others out. Each works on the directory as it has just been read. */
#pragma once

#include "server/checkpoint/job_files.h"

/* Reads every byte of the checkpoint and of those that it builds on. */
PsStatus restoring_verify(const PsJobFiles *files, PsCheckpointDir *dir, PsCheckpointEntry *entry,
                          PsError *error);
/* Verifies it first, so that a damaged checkpoint leaves the job as it is. */
PsStatus restoring_restore(const PsJobFiles *files, PsCheckpointDir *dir, PsCheckpointEntry *entry,
                           PsError *error);
/* Likewise for a `checkpoint` that is named as in ps.v1.Attach.roll_back. */
PsStatus restoring_roll_back(const PsJobFiles *files, PsCheckpointDir *dir, uint64_t checkpoint,
                             PsError *error);
/* Removes the job and its checkpoints. `dir` is NULL if the server keeps none. */
PsStatus restoring_drop_job(const PsJobFiles *files, PsCheckpointDir *dir, PsError *error);
