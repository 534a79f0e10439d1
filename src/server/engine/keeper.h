/* A job's checkpoints, as a state machine. A client takes one in three phases, under a ticket of its choice:
 * *prepare* holds the job's step and names it; *save* lets the job go on to the highest step that any shard
 * named, takes a snapshot, and lets go; *commit* says that all shards have written theirs.
 *
 * What touches the disk is a *task* (tasks.h) on a thread of its own, one at a time for each job. Its
 * operation is pending meanwhile, and then finds the outcome under its ticket. */
#pragma once

#include "server/engine/job.h"

typedef struct {
    PsPhase phase;
    uint64_t ticket;
    const char *name; /* "" for none */
    uint64_t id;      /* these two are also the answer */
    int64_t step;
    bool commits; /* a save, in the same task, so that no other checkpoint comes between */
} PsCheckpointRequest;

/* The job is locked. After PS_PENDING, ask again when it changes. */
PsStatus keeper_serve(PsJob *job, PsCheckpointRequest *request, PsError *error);
/* Waits for the running task. The job is not locked, and gets no more requests. */
void keeper_finish(PsJob *job);
