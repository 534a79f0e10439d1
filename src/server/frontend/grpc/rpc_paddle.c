/* Carries a call of Paddle's trainers. They have no tokens, so none is asked for. */
#include "server/frontend/grpc/rpc.h"
#include "server/frontend/meter.h"
#include "server/frontend/paddle/call.h"

static PsStatus take_request(PsRpc *rpc, PsPaddleCall *call, PsError *error)
{
    PsReader request;
    TRY(rpc_read(rpc, &request, error));
    TRY(paddle_call_read(call, request, error));
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    return paddle_call_attempt(call, error);
}

static PsStatus proceed(PsRpc *rpc, unsigned events, PsError *error)
{
    if (events & 1u << RPC_BEGUN) {
        PsPaddleCall *call = rpc->state = g_new(PsPaddleCall, 1);
        *call = (PsPaddleCall){
            rpc->service->paddle, paddle_find_method(rpc->method), {rpc_wake, rpc, .ticks = true}};
        rpc_bring_deadline_forward(rpc);
        rpc_receive(rpc);
        return PS_PENDING;
    }
    if (events & 1u << RPC_RECEIVED)
        return take_request(rpc, rpc->state, error);
    PsStatus status = paddle_call_attempt(rpc->state, error);
    return status == PS_PENDING && rpc_is_due(rpc) ? paddle_call_time_out(rpc->state, error) : status;
}

static void advance(PsRpc *rpc, unsigned events)
{
    PsError error;
    meter_begin();
    PsStatus status = proceed(rpc, events, &error);
    if (status != PS_PENDING) {
        PsPaddleCall *call = rpc->state;
        paddle_call_count(call, status, rpc->began_at);
        g_autoptr(GBytes) reply = g_steal_pointer(&call->reply) ?: g_bytes_new(NULL, 0);
        paddle_call_clear(call); /* before the caller can make its next call */
        rpc_finish(rpc, status == PS_OK ? NULL : &error, status == PS_OK ? reply : NULL);
    }
    meter_end();
}

static void stop(PsRpc *rpc)
{
    if (rpc->state)
        paddle_call_clear(rpc->state);
    g_free(rpc->state);
}

const PsRpcKind rpc_kind_paddle = {advance, stop};
