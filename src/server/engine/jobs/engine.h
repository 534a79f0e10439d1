/* One shard's jobs, and the time as they know it. The engine has no sockets, threads or clock: front ends
 * call it through sessions (session.h), from any thread, and its owner tells it when time has passed. */
#pragma once

#include "server/checkpoint/format/files.h"
#include "server/engine/jobs/job.h"
#include "server/engine/jobs/limits.h"
#include "server/engine/jobs/stop.h"

#define DEFAULT_JOB "default"

/* A request may leave the name empty. */
static inline const char *job_or_default(const char *name)
{
    return *name ? name : DEFAULT_JOB;
}

typedef struct PsEngine {
    PsShard shard;
    PsBudget budget;
    PsStorage storage; /* set before the first job, if at all */
    PsFile claim;      /* the lock on this shard's place there */
    bool was_claimed;  /* that lock's file was there at the start */
    PsLimits limits;   /* set before the first client */
    uint64_t start;    /* tells this start of the server from every other */
    _Atomic PsTime now;
    /* Optional, and set like `storage`: a finer time, which measures waits and decides nothing. */
    PsTime (*stopwatch)(void);
    PsStop stop;
    pthread_mutex_t lock; /* guards `jobs` */
    GHashTable *jobs;
} PsEngine;

PsEngine *engine_new(PsShard shard, size_t memory);
/* After all sessions. */
void engine_free(PsEngine *engine);

/* Moves the engine's time on, and ends the leases that have lapsed. */
void engine_tick(PsEngine *engine, PsTime elapsed);

/* Fails if a restore has emptied a job and could not load it. Only a new start can mend that. */
PsStatus engine_check_sound(PsEngine *engine, PsError *error);
/* PS_PENDING until there has been a run, and all are over for good. Then the failure of one, if any failed.
 */
PsStatus engine_outcome(PsEngine *engine, PsError *error);

/* NULL if there is none. A job that is found may still have no identity. */
PsJob *engine_find_job(PsEngine *engine, const char *name);
PsStatus engine_add_job(PsEngine *engine, const char *name, PsJob **jobp, PsError *error);
/* All jobs, sorted by name. Free the list with g_list_free(). */
GList *engine_list_jobs(PsEngine *engine);
