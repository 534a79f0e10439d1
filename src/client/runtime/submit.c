#include "client/runtime/submit.h"

#include "client/runtime/buffers.h"

#define MIN_SHARED (64 * KIB) /* of a call's values; for less, a ring is as fast */

static bool has_room(const void *object)
{
    const PsRuntime *runtime = object;
    return runtime->n_queued < runtime->config->max_queued;
}

static size_t size_on_wire(const PsCall *call)
{
    const PsVariable *variable = call->variable;
    if (!ops[call->op].data)
        return sizeof(PsRecord);
    size_t n_elements =
        call->plan ? call->plan->starts[variable->n_shards] * variable->width : variable->n_elements;
    return sizeof(PsRecord) + n_elements * variable->element_size;
}

static PsStatus await_admission(PsRuntime *runtime, const PsCall *call, PsError *error)
{
    if (!call->unordered && !has_room(runtime) && !runtime_await(runtime, has_room, runtime, call->deadline))
        return runtime_check_interrupt(error)
                   ?: error_set(error, PS_TIMEOUT,
                                "timed out behind earlier calls, which fill PS_MAX_QUEUED");
    if (runtime->schedule.fatal.status != PS_OK)
        return (*error = runtime->schedule.fatal).status;
    if (call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE)
        return runtime_check_trainer(runtime, ops[call->op].name, error);
    return PS_OK;
}

/* It may copy all the values, so it comes before the client's lock. */
static void share_values(const PsRuntime *runtime, PsCall *call)
{
    if (buffers_exist() && call_shareable_size(call) >= MIN_SHARED)
        call->sharing =
            buffers_share(call->values, call_shareable_size(call), schedule_can_share(&runtime->schedule));
}

static void unshare_values(const PsCall *call)
{
    if (call->sharing.buffer)
        buffers_unshare(&call->sharing);
}

PsStatus submit_call(PsRuntime *runtime, PsCall *call, const PsCallOptions *options, PsTime now,
                     PsError *error)
{
    share_values(runtime, call);
    LOCK(&runtime->lock);
    if (await_admission(runtime, call, error) != PS_OK) {
        unshare_values(call);
        call_free(call);
        return error->status;
    }
    call->counted = !options->detached;
    if (options->future || options->callback) {
        call->future = future_begin(runtime, options);
        call->future->call = call;
    } else {
        runtime_count_up(runtime, call->counted);
    }
    runtime->user_is_active |= call->counted;
    runtime->n_queued += call->queued_size;
    size_t size = size_on_wire(call);
    bool is_copied_out = ops[call->op].data && !ops[call->op].reads && !call->sharing.region;
    schedule_submit(&runtime->schedule, call);
    if (is_copied_out && !options->callback)
        driver_submitted_write(&runtime->driver, now, size);
    else
        driver_submitted(&runtime->driver, now, size, options->callback != NULL);
    return PS_OK;
}

void submit_report(void *object, PsCall *call, const PsError *error)
{
    PsRuntime *runtime = object;
    if (call->listener) {
        call->listener(call->listener_object, g_steal_pointer(&call->answer), error);
        return;
    }
    unshare_values(call);
    if (!has_room(runtime))
        driver_notify(&runtime->driver);
    runtime->n_queued -= call->queued_size;
    if (!error)
        call_deliver(call);
    if (call->future) {
        future_end(call->future, error);
        return;
    }
    if (error && call->counted)
        runtime_note_failure(runtime, error);
    runtime_count_down(runtime, call->counted);
}
