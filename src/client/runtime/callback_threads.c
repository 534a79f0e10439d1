#include "client/runtime/callback_threads.h"

#include "common/base/thread.h"

static _Thread_local const PsCallbackThreads *current;

void callback_threads_init(PsCallbackThreads *threads, pthread_mutex_t *lock, unsigned size)
{
    *threads = (PsCallbackThreads){
        .lock = lock,
        .size = size,
        .wanted = PTHREAD_COND_INITIALIZER,
        .started = g_array_new(false, false, sizeof(pthread_t)),
    };
}

static bool has_work(const PsCallbackThreads *threads)
{
    return threads->queue.length && threads->n_busy - threads->n_blocked < threads->size;
}

static void *run_thread(void *object)
{
    PsCallbackThreads *threads = object;
    current = threads;
    LOCK(threads->lock);
    while (!threads->stopping) {
        if (!has_work(threads)) {
            pthread_cond_wait(&threads->wanted, threads->lock);
            continue;
        }
        threads->n_busy++;
        PsWorkItem *item = queue_shift(&threads->queue);
        item->run(item->object);
        threads->n_busy--;
    }
    return NULL;
}

static void wake_or_start_thread(PsCallbackThreads *threads)
{
    if (!has_work(threads))
        return;
    unsigned wanted = MIN(threads->n_busy + threads->queue.length,
                          threads->size + MIN(threads->n_blocked, MAX_SPARE_THREADS));
    pthread_t thread;
    if (threads->started->len < wanted && thread_start(&thread, "ps-callback", run_thread, threads))
        g_array_append_val(threads->started, thread);
    pthread_cond_signal(&threads->wanted);
}

void callback_threads_stop(PsCallbackThreads *threads)
{
    {
        LOCK(threads->lock);
        threads->stopping = true;
        pthread_cond_broadcast(&threads->wanted);
    }
    for (size_t i = 0; i < threads->started->len; i++)
        pthread_join(g_array_index(threads->started, pthread_t, i), NULL);
    g_array_unref(threads->started);
}

void callback_threads_push(PsCallbackThreads *threads, PsWorkItem *item)
{
    queue_append(&threads->queue, &item->node, item);
    wake_or_start_thread(threads);
}

bool callback_threads_has_caller(const PsCallbackThreads *threads)
{
    return current == threads;
}

void callback_threads_block(PsCallbackThreads *threads)
{
    if (current != threads)
        return;
    threads->n_blocked++;
    wake_or_start_thread(threads);
}

void callback_threads_unblock(PsCallbackThreads *threads)
{
    threads->n_blocked -= current == threads;
}
