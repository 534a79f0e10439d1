/* A job's checkpoints, as a state machine. A client takes one in three phases, under a ticket of its choice:
 * *prepare* holds the job's step and names it; *save* lets the job go on to the highest step that any shard
 * named, takes a snapshot, and lets go; *commit* says that all shards have written theirs.
 *
 * What touches the disk is a *task* (tasks.h) on a thread of its own, one at a time for each job. Its
 * operation is pending meanwhile, and then finds the outcome under its ticket. */
#pragma once

#include "server/engine/jobs/job.h"

/* The job is locked. After PS_PENDING, ask again when it changes. */
PsStatus keeper_serve(PsJob *job, PsCheckpointRequest *request, PsError *error);
bool keeper_has_outcome(const PsJob *job, uint64_t ticket, PsPhase phase);
/* Lets go of the step if its holder has been silent for too long, and returns whether it did. */
bool keeper_tick(PsJob *job);
/* Waits for the running task. The job is not locked, and gets no requests meanwhile. */
void keeper_finish(PsJob *job);
