/* The library's threads, which leave all signals to the program's own. */
#pragma once

#include <signal.h>

#include "common/base/base.h"

/* Returns the mask to restore. */
static inline sigset_t thread_block_signals(void)
{
    sigset_t all, old;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    return old;
}

static inline bool thread_start(pthread_t *thread, const char *name, void *(*run)(void *object), void *object)
{
    sigset_t old = thread_block_signals();
    bool started = pthread_create(thread, NULL, run, object) == 0;
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}
