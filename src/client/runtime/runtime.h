/* What runs a client's schedule: the client's lock, its threads, and the counts that ps_wait() goes by. The
 * client owns it.
 *
 * The lock. `lock` is *the client's lock*, and guards everything that changes in core/, runtime/, mail/ and
 * api/, and the transport's channels. It is released only inside a wait, around the transport's wait(), and
 * around the user's functions, so none of those ever runs with it held. Anything may have changed after a
 * wait.
 *
 * Who completes a call. The schedule reports it on whichever thread is driving (driver.h). A call without a
 * callback is then finished. One with a callback is finished when a callback thread has run that, so
 * ps_wait() also waits for callbacks.
 *
 * Teardown. The owner first waits until no call is unfinished. runtime_stop() then joins ps-io and the
 * callback threads, and the calling thread alone takes leave of the shards. runtime_clear() hangs up all
 * channels before it frees the transport. */
#pragma once

#include "client/runtime/callback_threads.h"
#include "client/runtime/config.h"
#include "client/runtime/driver.h"

typedef struct {
    const PsConfig *config;
    PsCoreConfig core_config;
    PsTransport *transport;

    pthread_mutex_t lock; /* guards the rest */
    PsSchedule schedule;
    PsDriver driver;
    PsCallbackThreads callback_threads;
    size_t n_outstanding;  /* the calls that ps_wait() waits for */
    size_t n_unfinished;   /* those, and also detached calls and the library's own */
    size_t n_open_ended;   /* the unfinished calls that wait for something that may never come */
    size_t n_queued;       /* bytes, against PS_MAX_QUEUED */
    GQueue rereads;        /* of PsReadGroup */
    PsError first_failure; /* since the last ps_wait() */
    bool user_is_active;   /* the user has made a call or waited, and so has had time to set its handlers */
} PsRuntime;

/* Takes over the transport. `report` gets the runtime as its object. */
void runtime_init(PsRuntime *runtime, const PsConfig *config, PsTransport *transport, PsReport report);
/* As driver_start(). */
bool runtime_start(PsRuntime *runtime, PsAdvance advance, void *object, bool threaded);
void runtime_stop(PsRuntime *runtime);
void runtime_clear(PsRuntime *runtime);

/* ---- These need no lock ---- */

/* From now on, runtime_check_process() fails in a child of fork(). */
void runtime_watch_forks(void);
PsStatus runtime_check_process(PsError *error);

static inline PsTime runtime_now(const PsRuntime *runtime)
{
    return driver_now(&runtime->driver);
}

/* `seconds` is as in PsCallOptions. */
static inline PsTime runtime_timeout(const PsRuntime *runtime, double seconds)
{
    return seconds == 0 ? runtime->config->timeout : time_from_seconds(seconds);
}

/* Calls the function on a detached thread of that name, or on this thread if the system refuses one. */
void runtime_run_detached(const char *name, void *(*run)(void *object), void *object);

/* Fails if this thread's last runtime_await() was interrupted. */
PsStatus runtime_check_interrupt(PsError *error);

/* ---- These take the lock ---- */

/* Waits for the calls that ps_wait() counts, or with `all` for every call that is not open-ended. Returns the
 * first failure since the last such wait. */
PsStatus runtime_wait(PsRuntime *runtime, bool all, PsError *error);
/* Waits for the calls that ps_wait() counts, and leaves their failure for ps_wait() to report. */
PsStatus runtime_await_outstanding(PsRuntime *runtime, PsError *error);
/* Notes for ps_wait() that a call failed before it began, and returns the error's status. `gradient_of` is
 * the variable if the call was a gradient, whose step is then skipped; else NULL. */
PsStatus runtime_refuse(PsRuntime *runtime, const PsVariable *gradient_of, const PsError *error);

/* ---- These expect the lock to be held ---- */

/* As driver_await(), but PsOptions.interrupted may end the wait, and a callback may call it. */
bool runtime_await(PsRuntime *runtime, bool (*done)(const void *object), const void *object, PsTime deadline);
/* Fails if the client has a fatal error, or is no trainer. `what` names the action that needs a trainer. */
PsStatus runtime_check_trainer(const PsRuntime *runtime, const char *what, PsError *error);
/* Notes a failure for ps_wait(). */
void runtime_note_failure(PsRuntime *runtime, const PsError *error);

/* A call is unfinished from the first of these to the second. `counted` says whether ps_wait() waits for it.
 */
static inline void runtime_count_up(PsRuntime *runtime, bool counted)
{
    runtime->n_unfinished++;
    runtime->n_outstanding += counted;
}

static inline void runtime_count_down(PsRuntime *runtime, bool counted)
{
    runtime->n_unfinished--;
    runtime->n_outstanding -= counted;
    if (!runtime->n_outstanding)
        driver_notify(&runtime->driver);
}

/* The unfinished calls that will end by themselves. */
static inline size_t runtime_n_ending(const PsRuntime *runtime)
{
    return runtime->n_unfinished - runtime->n_open_ended;
}
