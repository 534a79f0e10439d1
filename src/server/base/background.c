#include "server/base/background.h"

/* Counted references: the handle's, and the pool's until the work is done. */
struct PsBackground {
    atomic_uint n_refs;
    PsWork work;
    PsPoolTask task;
    pthread_mutex_t lock; /* guards the rest */
    bool is_done;
    PsStatus status;
    PsError error;
    PsWaitQueue waiters;
};

static bool run(void *object)
{
    PsBackground *background = object;
    PsStatus status = background->work.run(background->work.state, &background->error);
    {
        LOCK(&background->lock);
        background->status = status;
        background->is_done = true;
        wait_queue_wake(&background->waiters);
    }
    background_release(background);
    return false;
}

PsBackground *background_start(PsThreadPool *pool, PsWork work)
{
    PsBackground *background = g_new(PsBackground, 1);
    *background = (PsBackground){
        .n_refs = 2,
        .work = work,
        .task = {.run = run, .object = background},
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    thread_pool_submit(pool, &background->task);
    return background;
}

void background_release(PsBackground *background)
{
    if (--background->n_refs)
        return;
    background->work.free_state(background->work.state);
    g_free(background);
}

PsStatus background_poll(PsBackground *background, PsWaiter *waiter, PsError *error)
{
    LOCK(&background->lock);
    if (!background->is_done)
        return wait_queue_add(&background->waiters, waiter, 0);
    if (background->status != PS_OK)
        *error = background->error;
    return background->status;
}

void *background_state(const PsBackground *background)
{
    return background->work.state;
}
