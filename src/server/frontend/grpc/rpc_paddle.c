/* Carries a call of Paddle's trainers. They have no tokens, so none is asked for. */
#include "server/frontend/grpc/single_reply.h"
#include "server/frontend/paddle/call.h"

static void *create(PsRpc *rpc, PsWaiter *waiter)
{
    PsPaddleCall *call = g_new(PsPaddleCall, 1);
    *call = (PsPaddleCall){.paddle = rpc->service->paddle,
                           .method = paddle_find_method(rpc->method),
                           .waiter = waiter,
                           .request_ids = rpc->service->request_ids,
                           .request_id = rpc->request_id};
    return call;
}

static bool is_write(const void *call)
{
    return ((const PsPaddleCall *)call)->method == PADDLE_SEND_VARIABLE;
}

static const char *job(const void *call)
{
    return DEFAULT_JOB;
}

static PsStatus read_request(void *call, PsReader request, PsError *error)
{
    return paddle_call_read(call, request, error);
}

static PsStatus attempt(void *call, PsError *error)
{
    return paddle_call_attempt(call, error);
}

static PsStatus time_out(void *call, PsError *error)
{
    return paddle_call_time_out(call, error);
}

static GBytes *end(void *object, PsStatus status, PsTime arrived_at)
{
    PsPaddleCall *call = object;
    call->is_turned_away = status == PS_UNAVAILABLE;
    paddle_call_count(call, status, arrived_at);
    return g_steal_pointer(&call->reply);
}

static void free_call(void *call)
{
    paddle_call_clear(call);
    g_free(call);
}

static void advance(PsRpc *rpc, unsigned events)
{
    static const PsSingleReplyOps protocol = {
        .create = create,
        .is_write = is_write,
        .job = job,
        .read = read_request,
        .attempt = attempt,
        .time_out = time_out,
        .end = end,
        .free = free_call,
    };
    single_reply_advance(rpc, events, &protocol);
}

const PsRpcKind rpc_kind_paddle = {advance, single_reply_stop};
