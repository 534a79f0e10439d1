#include "client/runtime/submit.h"

#include "client/runtime/buffers.h"
#include "client/runtime/read_group.h"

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
    if (ops[call->op].only_ids)
        return sizeof(PsRecord) + call->plan->n_entries * sizeof(int64_t);
    size_t n_elements = call->plan ? call->plan->n_entries * variable->width : variable->n_elements;
    return sizeof(PsRecord) + n_elements * variable->element_size;
}

static PsStatus await_admission(PsRuntime *runtime, const PsCall *call, PsError *error)
{
    if (!call->unordered && !has_room(runtime) && !runtime_await(runtime, has_room, runtime, call->deadline))
        return runtime_check_interrupt(error)
                   ?: error_set(error, PS_TIMEOUT,
                                "timed out behind earlier calls, which fill PS_MAX_QUEUED");
    if (runtime->schedule.fatal.status != PS_OK)
        return error_pass(error, &runtime->schedule.fatal);
    if (call->is_bound && !schedule_has_view(&runtime->schedule, call->view))
        return error_pass(error, &moved_error);
    if (runtime->config->auto_recover && !op_suits_any_session(call->op))
        return error_set(error, PS_MISUSE, "a client with PS_AUTO_RECOVER only reads, so it cannot %s",
                         ops[call->op].name);
    if (call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE)
        return runtime_check_trainer(runtime, ops[call->op].name, error);
    return PS_OK;
}

/* It may copy all the values, so it comes before the client's lock. */
static void share_values(const PsRuntime *runtime, PsCall *call)
{
    if (buffers_exist() && call_shareable_size(call) >= MIN_SHARED)
        call->sharing = buffers_share(call->values, call_shareable_size(call), runtime->schedule.can_share);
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

void submit_hint(PsRuntime *runtime, PsCall *call, PsTime now)
{
    call->unordered = call->probed = true;
    bool is_dropped = false;
    {
        LOCK(&runtime->lock);
        is_dropped = !has_room(runtime);
    }
    if (is_dropped)
        call_free(call);
    else
        submit_call(runtime, call, &(PsCallOptions){.detached = true}, now, &(PsError){0});
}

static void let_go(PsRuntime *runtime, const PsCall *call, bool has_succeeded)
{
    unshare_values(call);
    if (!has_room(runtime))
        driver_notify(&runtime->driver);
    runtime->n_queued -= call->queued_size;
    if (has_succeeded)
        call_deliver(call);
}

static void release_read(PsRuntime *runtime, PsCall *call, bool has_succeeded)
{
    let_go(runtime, call, has_succeeded);
    call_free(call);
}

PsStatus submit_reads(PsRuntime *runtime, PsCall *const *calls, size_t n_calls, const PsCallOptions *options,
                      PsTime now, PsError *error)
{
    size_t size = 0;
    for (size_t i = 0; i < n_calls; i++) {
        share_values(runtime, calls[i]);
        size += size_on_wire(calls[i]);
    }
    LOCK(&runtime->lock);
    PsStatus status = n_calls ? await_admission(runtime, calls[0], error) : PS_OK;
    for (size_t i = 0; i < n_calls; i++) {
        runtime->n_queued += calls[i]->queued_size;
        if (status != PS_OK)
            release_read(runtime, calls[i], false);
    }
    TRY(status);
    runtime->user_is_active |= !options->detached;
    read_group_begin(runtime, calls, n_calls, options, release_read);
    driver_submitted(&runtime->driver, now, size, options->callback != NULL);
    return PS_OK;
}

void submit_report(void *object, PsCall *call, const PsError *error)
{
    PsRuntime *runtime = object;
    if (call->group) {
        read_group_take_outcome(call->group, error);
        return;
    }
    if (call->listener) {
        call->listener(call->listener_object, g_steal_pointer(&call->answer), error);
        return;
    }
    let_go(runtime, call, !error);
    if (call->future) {
        call->future->was_released = call->state == CALL_RELEASED;
        future_end(call->future, error);
        return;
    }
    if (error && call->counted)
        runtime_note_failure(runtime, error);
    runtime_count_down(runtime, call->counted);
}
