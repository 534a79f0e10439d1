/* A shard's pool of threads, as events: each task waits for some virtual time, and then happens at once. It
 * lives in its world's memory, so its events may outlast the shard. */
#pragma once

#include "server/base/thread_pool.h"
#include "simulation/world.h"

typedef struct {
    PsWorld *world;
    PsThreadPool *pool; /* for the engine to take over; set it to NULL when that is freed */
    PsTime slowest;
    uint64_t *n_tasks; /* counts those that events have run */
} PsThreads;

PsThreads *threads_new(PsWorld *world, PsTime slowest, uint64_t *n_tasks);
