/* The work on a job's checkpoints that touches the disk. One task at a time for each job. Unless it says
 * otherwise, a function here is called with the job unlocked, and locks it briefly. */
#pragma once

#include "server/checkpoint/snapshot.h"
#include "server/engine/jobs/job.h"

#define MAX_CHECKPOINT_ID UINT64_C(9999999999)

/* The job is locked, and is not applying a step. The checkpoint is incremental if it can be. */
PsSnapshot *task_snapshot(PsJob *job, uint64_t id, const char *name);
/* Takes over the snapshot. `state` is CHECKPOINT_SAVED or CHECKPOINT_FINAL. */
PsStatus task_save(PsJob *job, PsSnapshot *snapshot, PsCheckpointState state, PsError *error);
/* As checkpoint_dir_sweep(). A failure is only logged. */
void task_sweep(PsJob *job, uint64_t committed);
/* Commits, verifies, restores, discards or drops a checkpoint, or erases the job. */
PsStatus task_run(PsJob *job, const PsCheckpointRequest *request, PsError *error);
/* Loads the newest good checkpoint into a job that has nothing yet. Fails if there are some and none loads,
 * or if the system cannot read one. */
PsStatus task_start_up(PsJob *job, const PsCheckpointDir *dir, PsError *error);
