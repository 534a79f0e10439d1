/* Writing a job's checkpoints, and removing them. All but the first function block on the disk, so they run
 * on a background thread, with the job unlocked and an activity that keeps the others out. */
#pragma once

#include "server/checkpoint/job_files.h"
#include "server/checkpoint/snapshot.h"

#define MAX_CHECKPOINT_ID UINT64_C(9999999999)

/* The job is locked, and is not applying a step. The checkpoint is incremental if it can be. */
PsSnapshot *saving_take_snapshot(const PsJobFiles *files, uint64_t id, const char *name);
/* Takes over the snapshot. `state` is CHECKPOINT_SAVED or CHECKPOINT_FINAL. A failure leaves nothing behind.
 */
PsStatus saving_write(const PsJobFiles *files, PsSnapshot *snapshot, PsCheckpointState state, PsError *error);
/* As checkpoint_dir_sweep(). A failure is only logged. */
void saving_sweep(const PsJobFiles *files, uint64_t committed);

/* These work on an entry of the directory, as it has just been read. */
PsStatus saving_commit(const PsJobFiles *files, PsCheckpointDir *dir, PsCheckpointEntry *entry,
                       PsError *error);
PsStatus saving_drop(const PsJobFiles *files, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error);
/* Drops it unless it is committed or final. */
PsStatus saving_discard(const PsJobFiles *files, PsCheckpointDir *dir, PsCheckpointEntry *entry,
                        PsError *error);
