/* The calls that the library makes for itself, and waits for. */
#include "client/api/client.h"

static PsStatus start_own(PsClient *client, PsCall *call, PsTime deadline, PsFuture **futurep, PsError *error)
{
    call->patient |= !call->timeout && ops[call->op].lengthy;
    call->timeout = call->timeout ?: client->config.timeout;
    call->deadline = deadline;
    return client_start(client, call, &(PsCallOptions){.future = futurep, .detached = true},
                        driver_now(&client->driver), error);
}

static void loosen(PsCall *call)
{
    call->loose = call->op != OP_COMPLETE && call->op != OP_PROGRESS && call->op != OP_ALTER;
}

static PsStatus wait_for_own(PsFuture *future, PsError *error)
{
    PsStatus status = PS_PENDING;
    while ((status = future_wait(future, NEVER, error)) == PS_PENDING)
        ps_future_cancel(future); /* it was interrupted */
    return status;
}

PsStatus client_run(PsClient *client, PsCall *call, PsTime deadline, PsError *error)
{
    PsFuture *future = NULL;
    loosen(call);
    TRY(start_own(client, call, deadline, &future, error));
    PsStatus status = wait_for_own(future, error);
    ps_future_free(future);
    return status;
}

PsStatus client_pose(PsClient *client, PsCall *call, PsTime deadline, PsQuestion *question, PsError *error)
{
    g_autoptr(GPtrArray) packed = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_set_size(packed, (int)client->n_shards);
    call->answers = (GBytes **)packed->pdata;
    TRY(start_own(client, call, deadline, &question->future, error));
    question->packed = g_steal_pointer(&packed);
    return PS_OK;
}

PsStatus client_hear(PsClient *client, PsQuestion *question, const ProtobufCMessageDescriptor *type,
                     GPtrArray **answersp, PsError *error)
{
    g_autoptr(GPtrArray) packed = question->packed;
    PsStatus status = wait_for_own(question->future, error);
    ps_future_free(question->future);
    TRY(status);
    if (!type) {
        *answersp = g_steal_pointer(&packed);
        return PS_OK;
    }
    g_autoptr(GPtrArray) answers = g_ptr_array_new_with_free_func(message_free);
    g_ptr_array_set_size(answers, (int)client->n_shards);
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        GBytes *bytes = packed->pdata[shard];
        if (bytes && !(answers->pdata[shard] = message_unpack_bytes(type, bytes, error)))
            return error_prefix(error, "%s", client->config.servers[shard]);
    }
    *answersp = g_steal_pointer(&answers);
    return PS_OK;
}

PsStatus client_ask(PsClient *client, PsCall *call, PsTime deadline, const ProtobufCMessageDescriptor *type,
                    GPtrArray **answersp, PsError *error)
{
    PsQuestion question;
    loosen(call);
    TRY(client_pose(client, call, deadline, &question, error));
    return client_hear(client, &question, type, answersp, error);
}
