/* What a job has if the server is a follower: the mirror with its values, and how its following stands. The
 * job owns it. cluster/follower.h does the following, and versions.h publishes what that has staged. */
#pragma once

#include "server/mirror/mirror.h"

/* What somebody else's writing to the mirror asks of the follower, in rising order. */
typedef enum {
    DISTURBANCE_NONE,
    DISTURBANCE_ERASURE, /* the cuts that it is reading may have rows that are erased */
    DISTURBANCE_RESTORE, /* the mirror no longer has what its last cuts brought */
} PsDisturbance;

typedef struct {
    PsMirror *mirror;
    char *servers;
    char *address; /* its own, which the training shards show; set before it serves */
    PsTime every;
    PsDisturbance disturbance; /* the mirror's writer lock guards it */
    _Atomic uint64_t n_versions, n_start_overs, n_bytes;

    /* The job's lock guards these. */
    bool is_held;
    char *trouble; /* or NULL */
} PsFollowing;

static inline void following_free(PsFollowing *following)
{
    mirror_free(following->mirror);
    g_free(following->servers);
    g_free(following->address);
    g_free(following->trouble);
    g_free(following);
}
