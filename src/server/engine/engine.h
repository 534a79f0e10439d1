/* One shard's jobs, and the time as they know it. The engine has no sockets, threads or clock: front ends
 * call it through sessions (session.h), from any thread, and its owner tells it when time has passed. */
#pragma once

#include "server/engine/job.h"

#define DEFAULT_JOB "default"
#define MAX_JOBS 1024

typedef struct {
    PsShard shard;
    PsBudget budget;
    PsStorage storage; /* set before the first job, if at all */
    uint64_t start;    /* tells this start of the server from every other */
    _Atomic PsTime now;
    pthread_mutex_t lock; /* guards `jobs` */
    GHashTable *jobs;
} PsEngine;

PsEngine *engine_new(PsShard shard, size_t memory);
/* After all sessions. */
void engine_free(PsEngine *engine);

/* Moves the engine's time on, and ends the leases that have lapsed. */
void engine_tick(PsEngine *engine, PsTime elapsed);

/* NULL if there is none. A job that is found may still have no identity. */
PsJob *engine_find_job(PsEngine *engine, const char *name);
PsStatus engine_add_job(PsEngine *engine, const char *name, PsJob **jobp, PsError *error);
/* All jobs, sorted by name. Free the list with g_list_free(). */
GList *engine_list_jobs(PsEngine *engine);
