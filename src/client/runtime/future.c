#include "client/runtime/future.h"

PsFuture *future_begin(PsRuntime *runtime, const PsCallOptions *options)
{
    PsFuture *future = g_new(PsFuture, 1);
    *future = (PsFuture){
        .n_refs = options->future ? 2 : 1,
        .runtime = runtime,
        .counted = !options->detached,
        .callback = options->callback,
        .userdata = options->userdata,
    };
    runtime_count_up(runtime, future->counted);
    if (options->future)
        *options->future = future;
    return future;
}

void future_unref(PsFuture *future)
{
    if (--future->n_refs)
        return;
    g_free(future->message);
    g_free(future);
}

static void resolve(PsFuture *future)
{
    runtime_count_down(future->runtime, future->counted);
    driver_notify(&future->runtime->driver);
    future->done = true;
    future_unref(future);
}

static void run_callback(void *object)
{
    PsFuture *future = object;
    pthread_mutex_unlock(&future->runtime->lock);
    future->callback(future->status, future->message ?: "", future->userdata);
    pthread_mutex_lock(&future->runtime->lock);
    resolve(future);
}

void future_end(PsFuture *future, const PsError *error)
{
    if (error && future->counted)
        runtime_note_failure(future->runtime, error);
    future->call = NULL;
    future->cancel = NULL;
    future->work = (PsWorkItem){run_callback, future};
    future->status = error ? error->status : PS_OK;
    future->message = error ? g_strdup(error->message) : NULL;
    if (future->callback)
        callback_threads_push(&future->runtime->callback_threads, &future->work);
    else
        resolve(future);
}

static bool is_done(const void *future)
{
    return ((const PsFuture *)future)->done;
}

PsStatus future_wait(PsFuture *future, PsTime deadline, PsError *error)
{
    if (!future->done) {
        TRY(runtime_check_process(error));
        LOCK(&future->runtime->lock);
        if (!runtime_await(future->runtime, is_done, future, deadline))
            return PS_PENDING;
    }
    return future->status == PS_OK ? PS_OK : error_set(error, future->status, "%s", future->message);
}

void future_cancel(PsFuture *future)
{
    PsError error;
    if (future->done || runtime_check_process(&error) != PS_OK)
        return;
    PsRuntime *runtime = future->runtime;
    LOCK(&runtime->lock);
    if (future->cancel) {
        future->cancel(future->object);
    } else if (future->call) {
        g_autofree char *what = call_describe(future->call);
        error_format(&error, PS_CANCELLED, "%s was cancelled", what);
        schedule_abort(&runtime->schedule, future->call, &error);
    }
    driver_hurry(&runtime->driver);
}
