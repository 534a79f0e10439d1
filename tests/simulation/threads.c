#include "simulation/threads.h"

#define WIDTH 3

static void run_one(void *object)
{
    PsThreads *threads = object;
    if (threads->pool)
        *threads->n_tasks += thread_pool_run_one(threads->pool);
}

static void on_queued(void *object)
{
    PsThreads *threads = object;
    PsWorld *world = threads->world;
    world_at(world, world->now + world_between(world, 0, threads->slowest), run_one, threads);
}

PsThreads *threads_new(PsWorld *world, PsTime slowest, uint64_t *n_tasks)
{
    PsThreads *threads = world_allocate(world, sizeof *threads);
    *threads = (PsThreads){.world = world, .slowest = slowest, .n_tasks = n_tasks};
    threads->pool = thread_pool_new_manual(WIDTH, on_queued, threads);
    return threads;
}
