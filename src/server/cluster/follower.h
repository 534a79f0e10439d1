/* Keeps one job of a follower up to date: subscribes to the training shards, stages their cuts in the job's
 * mirror, and switches at each version. It has a thread to itself, which is the mirror's usual writer. */
#pragma once

#include "server/checkpoint/checkpoints.h"

typedef struct PsFollower PsFollower;
typedef struct PsTransport PsTransport;

typedef struct {
    const char *address;    /* its own, which the training shards show */
    PsTime max_pin;         /* for which the older version may be kept */
    PsTransport *transport; /* as for client_new(); NULL but in a simulation */
} PsFollowerSettings;

/* The job has begun following. It reads the PS_ variables for tokens and TLS. */
PsStatus follower_new(PsCheckpoints *checkpoints, PsJob *job, const PsFollowerSettings *settings,
                      PsFollower **followerp, PsError *error);
/* After follower_run() has returned. */
void follower_free(PsFollower *follower);

/* Returns soon after follower_stop(), which any thread may call. */
void follower_run(PsFollower *follower);
void follower_stop(PsFollower *follower);
