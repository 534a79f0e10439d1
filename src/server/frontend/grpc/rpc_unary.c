/* Carries a unary call. */
#include "server/frontend/grpc/rpc.h"
#include "server/frontend/meter.h"
#include "server/frontend/unary/unary.h"

/* The token is checked before the request is asked for, so a stranger's is never held. */
static PsStatus begin(PsRpc *rpc, PsError *error)
{
    PsUnary *unary = rpc->state = g_new(PsUnary, 1);
    *unary = (PsUnary){
        .method = unary_find_method(rpc->method + strlen(SERVICE_PATH)),
        .clients = rpc->service->clients,
        .seats = rpc->service->seats,
        .outcomes = rpc->service->outcomes,
        .waiter = {rpc_wake, rpc, .ticks = true},
    };
    TRY(unary_admit(unary, rpc->token, error));
    rpc_bring_deadline_forward(rpc);
    rpc_receive(rpc);
    return PS_PENDING;
}

static PsStatus take_request(PsRpc *rpc, PsUnary *unary, PsError *error)
{
    PsReader request;
    TRY(rpc_read(rpc, &request, error));
    TRY(unary_read_request(unary, request, error));
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    return unary_attempt(unary, error);
}

static PsStatus proceed(PsRpc *rpc, unsigned events, PsError *error)
{
    if (events & 1u << RPC_BEGUN)
        return begin(rpc, error);
    TRY(unary_admit(rpc->state, rpc->token, error));
    if (events & 1u << RPC_RECEIVED)
        return take_request(rpc, rpc->state, error);
    PsStatus status = unary_attempt(rpc->state, error);
    return status == PS_PENDING && rpc_is_due(rpc) ? unary_time_out(rpc->state, error) : status;
}

static void advance(PsRpc *rpc, unsigned events)
{
    PsError error;
    meter_begin();
    PsStatus status = proceed(rpc, events, &error);
    if (status != PS_PENDING) {
        PsUnary *unary = rpc->state;
        unary_count(unary, status, rpc->began_at);
        g_autoptr(GBytes) reply = g_steal_pointer(&unary->reply) ?: g_bytes_new(NULL, 0);
        unary_clear(unary); /* before the caller can make its next call */
        rpc_finish(rpc, status == PS_OK ? NULL : &error, status == PS_OK ? reply : NULL);
    }
    meter_end();
}

static void stop(PsRpc *rpc)
{
    if (rpc->state)
        unary_clear(rpc->state);
    g_free(rpc->state);
}

const PsRpcKind rpc_kind_unary = {advance, stop};
