/* The threads that run the user's callbacks and handlers. They start when first needed. While one of them
 * blocks in the library, a spare thread takes its place, so callbacks that wait for each other cannot use all
 * up. The functions expect the client's lock to be held, unless they say otherwise. */
#pragma once

#include "common/base/base.h"

#define MAX_SPARE_THREADS 256

/* One callback or handler to run. Whoever pushes the item owns its memory. */
typedef struct {
    /* Called with the lock held, which it releases around the user's function. */
    void (*run)(void *object);
    void *object;
    GList node;
} PsWorkItem;

typedef struct {
    pthread_mutex_t *lock;
    unsigned size; /* how many items may run at once, not counting those that block */
    GQueue queue;  /* of PsWorkItem */
    pthread_cond_t wanted;
    GArray *started;            /* of pthread_t */
    unsigned n_busy, n_blocked; /* the blocked threads count as busy too */
    bool stopping;
} PsCallbackThreads;

void callback_threads_init(PsCallbackThreads *threads, pthread_mutex_t *lock, unsigned size);
/* Joins the threads. Call it without the lock, after all items have run. */
void callback_threads_stop(PsCallbackThreads *threads);

void callback_threads_push(PsCallbackThreads *threads, PsWorkItem *item);
/* Whether the calling thread is one of these. Needs no lock. */
bool callback_threads_has_caller(const PsCallbackThreads *threads);
/* Every thread calls these two around a wait. They do nothing unless it is a callback thread. */
void callback_threads_block(PsCallbackThreads *threads);
void callback_threads_unblock(PsCallbackThreads *threads);
