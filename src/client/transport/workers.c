/* The caller publishes how many pieces are left, and then takes them itself as the workers do. So it never
 * waits for a worker to wake up, but only for pieces that are under way. A piece takes some tens of
 * microseconds, which is what a wake-up costs, so workers spin for a moment before they sleep. */
#include "client/transport/workers.h"

#include "common/base/spinner.h"
#include "common/base/thread.h"

#define LINGER ((PsTime)200) /* microseconds for which a worker spins */

struct PsWorkers {
    unsigned n_wanted, n_started;

    /* These two stay as they are while any piece is open. */
    PsPiece *piece;
    void *object;
    atomic_size_t n_left, n_open; /* pieces that are yet to be taken, and to be finished */

    pthread_mutex_t lock; /* for sleeping; it is a leaf */
    pthread_cond_t changed;
    atomic_uint n_asleep;
    atomic_bool stopping;
    pthread_t threads[];
};

PsWorkers *workers_new(unsigned n_threads)
{
    PsWorkers *workers = g_malloc(sizeof *workers + n_threads * sizeof(pthread_t));
    *workers = (PsWorkers){
        .n_wanted = n_threads - 1, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    return workers;
}

static void wake_all(PsWorkers *workers)
{
    LOCK(&workers->lock);
    pthread_cond_broadcast(&workers->changed);
}

void workers_free(PsWorkers *workers)
{
    workers->stopping = true;
    wake_all(workers);
    for (unsigned i = 0; i < workers->n_started; i++)
        pthread_join(workers->threads[i], NULL);
    g_free(workers);
}

static void take_pieces(PsWorkers *workers)
{
    for (size_t n_left = workers->n_left; n_left;) {
        if (!atomic_compare_exchange_weak(&workers->n_left, &n_left, n_left - 1))
            continue;
        workers->piece(workers->object, n_left - 1);
        workers->n_open--;
        n_left = workers->n_left;
    }
}

static bool has_news(void *object)
{
    const PsWorkers *workers = object;
    return workers->n_left || workers->stopping;
}

static void sleep_until_news(PsWorkers *workers)
{
    LOCK(&workers->lock);
    workers->n_asleep++;
    while (!has_news(workers))
        pthread_cond_wait(&workers->changed, &workers->lock);
    workers->n_asleep--;
}

static void *run_thread(void *object)
{
    PsWorkers *workers = object;
    for (PsSpinner spinner = {0}; !workers->stopping; take_pieces(workers))
        if (!spinner_wait(&spinner, has_news, workers, LINGER))
            sleep_until_news(workers);
    return NULL;
}

void workers_run(PsWorkers *workers, PsPiece *piece, void *object, size_t count)
{
    while (workers->n_started < workers->n_wanted && workers->n_started + 1 < count) {
        if (thread_start(&workers->threads[workers->n_started], "ps-worker", run_thread, workers))
            workers->n_started++;
        else
            workers->n_wanted = workers->n_started;
    }
    workers->piece = piece;
    workers->object = object;
    workers->n_open = count;
    workers->n_left = count;
    if (workers->n_asleep)
        wake_all(workers);
    take_pieces(workers);
    while (workers->n_open)
        sched_yield();
}
