/* Carries a unary call. */
#include "server/frontend/grpc/rpc.h"
#include "server/frontend/unary.h"

/* A pending call is answered shortly before its deadline, so that the caller learns who held it up. The
 * margin covers a tick, a busy machine and the way back. */
static void bring_deadline_forward(PsRpc *rpc)
{
    PsTime left = gpr_time_to_millis(gpr_time_sub(rpc->deadline, gpr_now(rpc->deadline.clock_type)));
    PsTime margin = CLAMP(left * MILLISECOND / 8, 2 * TICK, SECOND);
    rpc->deadline = gpr_time_sub(rpc->deadline, gpr_time_from_micros(margin, GPR_TIMESPAN));
}

static bool is_due(const PsRpc *rpc)
{
    return gpr_time_cmp(gpr_now(rpc->deadline.clock_type), rpc->deadline) >= 0;
}

static PsStatus begin(PsRpc *rpc, PsError *error)
{
    PsUnary *unary = rpc->state = g_new(PsUnary, 1);
    *unary = (PsUnary){
        .method = unary_find_method(rpc->method + strlen(SERVICE_PATH)),
        .peers = rpc->service->peers,
        .seats = rpc->service->seats,
        .outcomes = rpc->service->outcomes,
        .waiter = {rpc_wake, rpc, .ticks = true},
    };
    if (!rpc->received)
        return error_set(error, PS_PROTOCOL, "the call has no request");
    PsReader request;
    TRY(rpc_read(rpc, &request, error));
    TRY(unary_read_request(unary, request, error));
    g_clear_pointer(&rpc->received, grpc_byte_buffer_destroy);
    return unary_attempt(unary, error);
}

static void advance(PsRpc *rpc, unsigned events)
{
    if (events & 1u << RPC_BEGUN) {
        bring_deadline_forward(rpc);
        rpc_receive(rpc);
        return;
    }
    PsError error;
    bool first = !rpc->state;
    PsStatus status = first ? begin(rpc, &error) : unary_attempt(rpc->state, &error);
    PsUnary *unary = rpc->state;
    if (status == PS_PENDING && !first && is_due(rpc))
        status = unary_time_out(unary, &error);
    if (status == PS_PENDING)
        return;
    g_autoptr(GBytes) reply = g_steal_pointer(&unary->reply) ?: g_bytes_new(NULL, 0);
    unary_clear(unary); /* before the caller can make its next call */
    rpc_finish(rpc, status == PS_OK ? NULL : &error, status == PS_OK ? reply : NULL);
}

static void stop(PsRpc *rpc)
{
    if (rpc->state)
        unary_clear(rpc->state);
    g_free(rpc->state);
}

const PsRpcKind rpc_kind_unary = {advance, stop};
