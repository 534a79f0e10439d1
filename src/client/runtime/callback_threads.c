#include "client/runtime/callback_threads.h"

#include "common/base/thread.h"

static _Thread_local const PsPool *current;

void pool_init(PsPool *pool, pthread_mutex_t *lock, unsigned size)
{
    *pool = (PsPool){lock, size, .wanted = PTHREAD_COND_INITIALIZER,
                     .threads = g_array_new(false, false, sizeof(pthread_t))};
}

static bool has_work(const PsPool *pool)
{
    return pool->chores.length && pool->n_busy - pool->n_blocked < pool->size;
}

static void *work(void *object)
{
    PsPool *pool = object;
    current = pool;
    LOCK(pool->lock);
    while (!pool->stopping) {
        if (!has_work(pool)) {
            pthread_cond_wait(&pool->wanted, pool->lock);
            continue;
        }
        pool->n_busy++;
        PsChore *chore = queue_shift(&pool->chores);
        chore->run(chore->object);
        pool->n_busy--;
    }
    return NULL;
}

static void staff(PsPool *pool)
{
    if (!has_work(pool))
        return;
    unsigned wanted =
        MIN(pool->n_busy + pool->chores.length, pool->size + MIN(pool->n_blocked, MAX_SPARE_THREADS));
    pthread_t thread;
    if (pool->threads->len < wanted && thread_start(&thread, "ps-callback", work, pool))
        g_array_append_val(pool->threads, thread);
    pthread_cond_signal(&pool->wanted);
}

void pool_stop(PsPool *pool)
{
    {
        LOCK(pool->lock);
        pool->stopping = true;
        pthread_cond_broadcast(&pool->wanted);
    }
    for (size_t i = 0; i < pool->threads->len; i++)
        pthread_join(g_array_index(pool->threads, pthread_t, i), NULL);
    g_array_unref(pool->threads);
}

void pool_push(PsPool *pool, PsChore *chore)
{
    queue_append(&pool->chores, &chore->node, chore);
    staff(pool);
}

bool pool_is_current(const PsPool *pool)
{
    return current == pool;
}

void pool_block(PsPool *pool)
{
    if (current != pool)
        return;
    pool->n_blocked++;
    staff(pool);
}

void pool_unblock(PsPool *pool)
{
    pool->n_blocked -= current == pool;
}
