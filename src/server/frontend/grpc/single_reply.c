#include "server/frontend/grpc/single_reply.h"

#include "server/frontend/meter.h"
#include "server/frontend/parking.h"

#define MAX_SLEEP SECOND /* after which a call that waits shows its token again */

typedef struct {
    const PsSingleReplyOps *protocol;
    void *call;
    PsWaiter waiter;
    enum {
        STAGE_UNASKED, /* for its request */
        STAGE_RECEIVING,
        STAGE_PENDING,
        STAGE_HELD, /* it is done, and its answer waits for the standby */
    } stage;

    /* While it is held. */
    PsError outcome;
    PsItems *items;
    uint64_t cut;
} PsSingleReply;

static PsStatus ask_for_request(PsRpc *rpc, PsSingleReply *state, PsError *error)
{
    if (state->protocol->is_write(state->call) &&
        parking_await_room(rpc->service->engine, &state->waiter) != PS_OK)
        return rpc_is_due(rpc)
                   ? error_set(error, PS_TIMEOUT, "timed out: earlier writes wait for a checkpoint or a step")
                   : PS_PENDING;
    state->stage = STAGE_RECEIVING;
    rpc_receive(rpc);
    return PS_PENDING;
}

static PsStatus take_request(PsRpc *rpc, PsSingleReply *state, PsError *error)
{
    PsReader request;
    TRY(rpc_read(rpc, &request, error));
    TRY(state->protocol->read(state->call, request, error));
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    state->stage = STAGE_PENDING;
    return state->protocol->attempt(state->call, error);
}

static PsStatus proceed(PsRpc *rpc, PsSingleReply *state, unsigned events, PsError *error)
{
    const PsSingleReplyOps *protocol = state->protocol;
    if (protocol->admit)
        TRY(protocol->admit(state->call, rpc->token, error));
    if (state->stage == STAGE_RECEIVING)
        return events & 1u << RPC_RECEIVED ? take_request(rpc, state, error) : PS_PENDING;
    if (!(events & 1u << RPC_BEGUN))
        waiter_cancel(&state->waiter);
    if (state->stage == STAGE_UNASKED)
        return ask_for_request(rpc, state, error);
    PsStatus status = protocol->attempt(state->call, error);
    return status == PS_PENDING && rpc_is_due(rpc) ? protocol->time_out(state->call, error) : status;
}

static PsStatus await_standby(PsRpc *rpc, PsSingleReply *state, PsError *error)
{
    PsStatus status =
        items_await_cut(state->items, &rpc->service->engine->replication, state->cut, &state->waiter, error);
    if (status == PS_OK)
        return error_pass(error, &state->outcome);
    return status == PS_PENDING ? status : error_prefix(error, "the call may have been applied");
}

static PsStatus proceed_paired(PsRpc *rpc, PsSingleReply *state, unsigned events, PsError *error)
{
    PsEngine *engine = rpc->service->engine;
    if (state->stage == STAGE_HELD)
        return await_standby(rpc, state, error);
    HOLD_GATE(&engine->replication);
    TRY(replication_check(&engine->replication, error));
    PsStatus status = proceed(rpc, state, events, error);
    if (status == PS_PENDING)
        return wait_queue_add(&engine->replication.waiters, &state->waiter, 0);
    state->stage = STAGE_HELD;
    state->outcome = status == PS_OK ? (PsError){0} : *error;
    state->items = job_items(engine_find_job(engine, state->protocol->job(state->call)));
    state->cut = items_covering_cut(state->items);
    engine->replication.n_held++;
    return await_standby(rpc, state, error);
}

/* The engine's clock may lag, so the call looks at its deadline half way there. */
static void set_alarm(PsRpc *rpc, PsSingleReply *state)
{
    PsTime left =
        gpr_time_to_millis(gpr_time_sub(rpc->deadline, gpr_now(rpc->deadline.clock_type))) * MILLISECOND;
    clock_await(&rpc->service->engine->clock, CLAMP(left / 2 - TICK, 0, MAX_SLEEP), &state->waiter);
}

void single_reply_advance(PsRpc *rpc, unsigned events, const PsSingleReplyOps *protocol)
{
    PsSingleReply *state = rpc->state;
    if (events & 1u << RPC_BEGUN) {
        state = rpc->state = g_new(PsSingleReply, 1);
        *state = (PsSingleReply){.protocol = protocol, .waiter = {.wake = rpc_wake, .object = rpc}};
        state->call = protocol->create(rpc, &state->waiter);
        rpc_bring_deadline_forward(rpc);
    }
    PsError error;
    meter_begin();
    bool is_paired = rpc->service->engine->replication.is_paired && protocol->job(state->call);
    PsStatus status = (is_paired ? proceed_paired : proceed)(rpc, state, events, &error);
    if (status != PS_PENDING) {
        g_autoptr(GBytes) reply = protocol->end(state->call, status, rpc->began_at) ?: g_bytes_new(NULL, 0);
        single_reply_stop(rpc); /* before the caller can make its next call */
        rpc_finish(rpc, status == PS_OK ? NULL : &error, status == PS_OK ? reply : NULL);
    } else if (state->stage != STAGE_RECEIVING && state->stage != STAGE_HELD) {
        set_alarm(rpc, state);
    }
    meter_end();
}

void single_reply_stop(PsRpc *rpc)
{
    g_autofree PsSingleReply *state = g_steal_pointer(&rpc->state);
    if (!state)
        return;
    waiter_cancel(&state->waiter);
    PsReplication *replication = &rpc->service->engine->replication;
    replication->n_held -= state->stage == STAGE_HELD;
    HOLD_GATE(replication);
    state->protocol->free(state->call);
}
