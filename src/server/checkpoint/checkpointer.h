/* One job's side of the protocol for checkpoints, as a state machine. PsCheckpoints owns it, and the job's
 * lock guards it.
 *
 * A client takes a checkpoint in three phases, under a *ticket* of its choice. *Prepare* holds the job's step
 * and names it. *Save* lets the job go on to the highest step that any shard named, takes a snapshot, and
 * ends the hold. *Commit* says that all shards have written theirs.
 *
 * What touches the disk is a *task* on a background thread, one at a time for each job. Its operation is
 * pending meanwhile, and then finds the outcome in a receipt under its ticket and phase. */
#pragma once

#include "server/checkpoint/job_files.h"
#include "server/checkpoint/request.h"

typedef struct PsCheckpointer PsCheckpointer;

PsCheckpointer *checkpointer_new(PsJob *job, const PsCheckpointSettings *settings, PsDiskState *disk,
                                 PsThreadPool *background);
/* No task is running. */
void checkpointer_free(PsCheckpointer *checkpointer);
/* It needs no lock. */
const PsJobFiles *checkpointer_files(const PsCheckpointer *checkpointer);

PsStatus checkpointer_serve(PsCheckpointer *checkpointer, PsCheckpointRequest *request, PsWaiter *waiter,
                            PsError *error);
/* For a stop: cuts a save short if only its client could commit it. The job is locked. */
void checkpointer_give_up_save(PsCheckpointer *checkpointer);
/* As PsRestorer.roll_back. */
PsStatus checkpointer_roll_back(PsCheckpointer *checkpointer, uint64_t checkpoint, PsError *error);
