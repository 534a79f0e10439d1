#include "client/runtime/runtime.h"

#include "common/base/thread.h"

#define INTERRUPT_PERIOD (50 * MILLISECOND) /* how often a wait calls PsOptions.interrupted */

/* ---- Beginning and end ---- */

static void on_moved(void *runtime)
{
    driver_notify(&((PsRuntime *)runtime)->driver);
}

void runtime_init(PsRuntime *runtime, const PsConfig *config, PsTransport *transport, PsReport report)
{
    *runtime = (PsRuntime){
        .config = config,
        .core_config = config_for_core(config),
        .transport = config->faults.any ? faults_wrap(transport, &config->faults) : transport,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    schedule_init(&runtime->schedule, runtime->transport, &runtime->core_config, random_identity(), report,
                  on_moved, runtime);
    callback_threads_init(&runtime->callback_threads, &runtime->lock, config->n_callback_threads);
}

bool runtime_start(PsRuntime *runtime, PsAdvance advance, void *object, bool threaded)
{
    return driver_start(&runtime->driver, &runtime->lock, &runtime->schedule, advance, object, threaded);
}

void runtime_stop(PsRuntime *runtime)
{
    driver_stop(&runtime->driver);
    callback_threads_stop(&runtime->callback_threads);
    LOCK(&runtime->lock);
    PsError closed;
    error_format(&closed, PS_MISUSE, "the client is closed");
    schedule_leave(&runtime->schedule, &closed);
    driver_await_idle(&runtime->driver);
}

void runtime_clear(PsRuntime *runtime)
{
    {
        LOCK(&runtime->lock);
        schedule_clear(&runtime->schedule);
    }
    runtime->transport->ops->free(runtime->transport);
}

/* ---- Processes and threads ---- */

/* A child has neither the library's threads nor gRPC's, and shares its parent's sockets. */
static bool forked;

static void on_fork(void)
{
    forked = true;
}

static void register_fork_handler(void)
{
    pthread_atfork(NULL, NULL, on_fork);
}

void runtime_watch_forks(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handler);
}

PsStatus runtime_check_process(PsError *error)
{
    if (!forked)
        return PS_OK;
    return error_set(error, PS_MISUSE,
                     "libpsclient cannot be used in a child of fork() once its parent has "
                     "connected; fork first, or exec");
}

void runtime_run_detached(const char *name, void *(*run)(void *object), void *object)
{
    pthread_t thread;
    if (thread_start(&thread, name, run, object))
        pthread_detach(thread);
    else
        run(object);
}

/* ---- Failures ---- */

PsStatus runtime_check_trainer(const PsRuntime *runtime, const char *what, PsError *error)
{
    if (runtime->schedule.fatal.status != PS_OK)
        return error_pass(error, &runtime->schedule.fatal);
    if (runtime->schedule.is_trainer)
        return PS_OK;
    return error_set(error, PS_MISUSE, "%s is for trainers, and this client %s", what,
                     runtime->config->observer ? "is an observer" : "has completed");
}

void runtime_note_failure(PsRuntime *runtime, const PsError *error)
{
    if (runtime->first_failure.status == PS_OK)
        runtime->first_failure = *error;
}

PsStatus runtime_refuse(PsRuntime *runtime, const PsVariable *gradient_of, const PsError *error)
{
    LOCK(&runtime->lock);
    runtime_note_failure(runtime, error);
    if (gradient_of)
        schedule_fail_gradient(&runtime->schedule, gradient_of);
    return error->status;
}

/* ---- Waiting ---- */

static _Thread_local bool interrupted;

PsStatus runtime_check_interrupt(PsError *error)
{
    return interrupted ? error_set(error, PS_CANCELLED, "the wait was interrupted") : PS_OK;
}

static bool await_in_slices(PsRuntime *runtime, bool (*done)(const void *object), const void *object,
                            PsTime deadline, bool *is_interruptedp)
{
    while (runtime->config->interrupted) {
        PsTime until = runtime_now(runtime) + INTERRUPT_PERIOD;
        if (until >= deadline)
            break;
        if (driver_await(&runtime->driver, done, object, until))
            return true;
        pthread_mutex_unlock(&runtime->lock);
        *is_interruptedp = runtime->config->interrupted(runtime->config->userdata);
        pthread_mutex_lock(&runtime->lock);
        if (*is_interruptedp)
            return false;
    }
    return driver_await(&runtime->driver, done, object, deadline);
}

bool runtime_await(PsRuntime *runtime, bool (*done)(const void *object), const void *object, PsTime deadline)
{
    interrupted = false;
    if (done(object))
        return true;
    callback_threads_block(&runtime->callback_threads);
    bool is_interrupted = false, holds = await_in_slices(runtime, done, object, deadline, &is_interrupted);
    interrupted = is_interrupted; /* only now, since other waits may have run on this thread meanwhile */
    callback_threads_unblock(&runtime->callback_threads);
    return holds;
}

static bool has_none_outstanding(const void *runtime)
{
    return !((const PsRuntime *)runtime)->n_outstanding;
}

static bool has_none_unfinished(const void *object)
{

    return !runtime_n_ending(object);
}

PsStatus runtime_await_outstanding(PsRuntime *runtime, PsError *error)
{
    LOCK(&runtime->lock);
    runtime_await(runtime, has_none_outstanding, runtime, NEVER);
    return runtime_check_interrupt(error);
}

PsStatus runtime_wait(PsRuntime *runtime, bool all, PsError *error)
{
    LOCK(&runtime->lock);
    runtime->user_is_active = true;
    runtime_await(runtime, all ? has_none_unfinished : has_none_outstanding, runtime, NEVER);
    TRY(runtime_check_interrupt(error));
    if (runtime->first_failure.status == PS_OK)
        return PS_OK;
    *error = runtime->first_failure;
    runtime->first_failure.status = PS_OK;
    return error->status;
}
