/* One shard's jobs, and what they share. The engine has no sockets and no files. Front ends call it through
 * sessions (sessions/session.h), from any thread, and its owner tells it when time has passed. It starts no
 * thread itself: what takes long goes to the two pools that its owner gives it. */
#pragma once

#include "common/wire/servers.h"
#include "server/base/lineage.h"
#include "server/engine/jobs/job.h"
#include "server/engine/jobs/limits.h"
#include "server/engine/jobs/stop.h"

/* A request may leave the name empty. */
static inline const char *job_or_default(const char *name)
{
    return *name ? name : DEFAULT_JOB;
}

typedef struct {
    PsThreadPool *workers;    /* apply large steps, and never block */
    PsThreadPool *background; /* waits for the disk, and copies or frees whole variables */
} PsPools;

/* With threads of their own. */
PsPools pools_new(unsigned n_workers);

#define NO_CHECKPOINTS "it keeps no checkpoints; start psd with --data-dir"

/* The engine's way to the checkpoints, which lie above it. All zeros if the server keeps none. */
typedef struct {
    /* Restores the job for a trainer that has chosen to roll back. It runs on a background thread, with the
     * job unlocked and in ACTIVITY_RESTORING. `checkpoint` is as in ps.v1.Attach.roll_back. */
    PsStatus (*roll_back)(void *object, PsJob *job, uint64_t checkpoint, PsError *error);
    void *object;
} PsRestorer;

typedef struct {
    PsLiveShard shard;
    uint64_t start; /* tells this start of the server from every other */
    PsBudget budget;
    PsClock clock;
    PsStop stop;
    PsReplication replication;
    PsLineage lineage;
    PsMapState map;
    PsPools pools;
    PsSpillDirectory spill; /* all zeros, unless the owner fills it in */

    /* The owner sets these before the first job or client, if at all. */
    bool is_follower;       /* all its jobs have a PsFollowing, and no client makes any */
    uint64_t follower_disk; /* names a follower's data directory; 0 without one */
    PsRestorer restorer;
    PsLimits limits;
    size_t max_small_step; /* as in PsResources */

    pthread_mutex_t lock; /* guards `jobs` */
    GHashTable *jobs;
} PsEngine;

/* Takes over the pools. */
PsEngine *engine_new(PsShard shard, size_t memory, PsPools pools);
/* Undoes every alteration that is not committed. One that is staged keeps background work from cold rows. */
void engine_give_up_alterations(PsEngine *engine);
/* Blocks until the pools have done all but a cache's periodic upkeep. No operation may be running. */
void engine_finish_work(PsEngine *engine);
/* After all sessions, and after engine_finish_work(). */
void engine_free(PsEngine *engine);

/* Moves the engine's time on, and ends the leases that have lapsed. */
void engine_tick(PsEngine *engine, PsTime elapsed);

/* PS_PENDING until there has been a run, and all are over for good. Then the failure of one, if any failed.
 */
PsStatus engine_outcome(PsEngine *engine, PsError *error);

/* Whether no job has anything but what the config file declares. */
bool engine_is_empty(PsEngine *engine);

/* False while a follower lacks a version of any of its jobs. */
bool engine_has_versions(PsEngine *engine);
/* Fails on a follower. `what` names the operation. */
PsStatus engine_check_writable(const PsEngine *engine, const char *what, PsError *error);

/* NULL if there is none. A job that is found may still have no identity. */
PsJob *engine_find_job(PsEngine *engine, const char *name);
PsStatus engine_add_job(PsEngine *engine, const char *name, PsJob **jobp, PsError *error);
/* Likewise whatever the limits are, for a job that has been stored, or that a primary has. */
PsJob *engine_adopt_job(PsEngine *engine, const char *name);
/* It counts dropped jobs too, so it never falls. */
size_t engine_n_jobs(PsEngine *engine);
/* All jobs, sorted by name. Free the list with g_list_free(). */
GList *engine_list_jobs(PsEngine *engine);
