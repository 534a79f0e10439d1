/* The threads that run callbacks and handlers. They start when first needed. A thread that blocks in the
 * library is replaced by a spare meanwhile, so callbacks that wait for each other do not use the pool up. All
 * functions but pool_stop() expect the client's lock to be held. */
#pragma once

#include "common/base/base.h"

#define MAX_SPARE_THREADS 256

typedef struct {
    /* Called with the lock held, and lets go of it for the user's function. */
    void (*run)(void *object);
    void *object;
    GList node;
} PsChore;

typedef struct {
    pthread_mutex_t *lock;
    unsigned size;
    GQueue chores;
    pthread_cond_t wanted;
    GArray *threads;
    unsigned n_busy, n_blocked; /* the blocked are among the busy */
    bool stopping;
} PsPool;

void pool_init(PsPool *pool, pthread_mutex_t *lock, unsigned size);
/* After all chores have run. */
void pool_stop(PsPool *pool);

void pool_push(PsPool *pool, PsChore *chore);
/* Whether this thread is one of the pool's. Needs no lock. */
bool pool_is_current(const PsPool *pool);
/* Any thread calls these around a wait. */
void pool_block(PsPool *pool);
void pool_unblock(PsPool *pool);
