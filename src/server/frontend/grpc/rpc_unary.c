/* Carries a unary call of ps.v1.ParameterServer. */
#include "server/frontend/grpc/single_reply.h"
#include "server/frontend/unary/unary.h"

static void *create(PsRpc *rpc, PsWaiter *waiter)
{
    PsUnary *unary = g_new(PsUnary, 1);
    *unary = (PsUnary){
        .method = unary_find_method(rpc->method + strlen(SERVICE_PATH)),
        .clients = rpc->service->clients,
        .unary_clients = rpc->service->unary_clients,
        .request_ids = rpc->service->request_ids,
        .waiter = waiter,
    };
    return unary;
}

static PsStatus admit(void *unary, const char *token, PsError *error)
{
    return unary_admit(unary, token, error);
}

static bool is_write(const void *unary)
{
    return ((const PsUnary *)unary)->method->op == OP_SEND;
}

static const char *job(const void *unary)
{
    return unary_job(unary);
}

static PsStatus read_request(void *unary, PsReader request, PsError *error)
{
    return unary_read_request(unary, request, error);
}

static PsStatus attempt(void *unary, PsError *error)
{
    return unary_attempt(unary, error);
}

static PsStatus time_out(void *unary, PsError *error)
{
    return unary_time_out(unary, error);
}

static GBytes *end(void *call, PsStatus status, PsTime arrived_at)
{
    PsUnary *unary = call;
    unary_count(unary, status, arrived_at);
    return g_steal_pointer(&unary->reply);
}

static void free_call(void *unary)
{
    unary_clear(unary);
    g_free(unary);
}

static void advance(PsRpc *rpc, unsigned events)
{
    static const PsSingleReplyOps protocol = {
        .create = create,
        .admit = admit,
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

const PsRpcKind rpc_kind_unary = {advance, single_reply_stop};
