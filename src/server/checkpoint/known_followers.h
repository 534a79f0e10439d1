/* The followers that keep checkpoints of a job, which an erasure has to reach also while they are away. Shard
 * 0 remembers them, in its data directory if it has one. PsCheckpoints owns the list, and any thread may use
 * it. */
#pragma once

#include "common/base/error.h"
#include "server/base/thread_pool.h"

typedef struct PsKnownFollowers PsKnownFollowers;

typedef struct {
    char *job, *address;
    uint64_t disk; /* names its data directory */
} PsKnownFollower;

PsKnownFollowers *known_followers_new(PsThreadPool *background);
/* After the pool has finished. */
void known_followers_free(PsKnownFollowers *known);
/* Reads the list from a data directory, and keeps it there from now on. */
PsStatus known_followers_open(PsKnownFollowers *known, const char *directory, PsError *error);

/* These two change the file in the background. */
PsStatus known_followers_add(PsKnownFollowers *known, const PsKnownFollower *follower, PsError *error);
void known_followers_forget(PsKnownFollowers *known, const char *job, const char *address);

/* Copies of the job's, as PsKnownFollower. */
GPtrArray *known_followers_list(PsKnownFollowers *known, const char *job);
