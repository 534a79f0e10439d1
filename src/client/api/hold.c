#include "client/api/hold.h"

#define PHASE(name) PS__V1__HOLD__PHASE__PHASE_##name

static PsCall *call_for(const PsHold *hold, Ps__V1__Hold__Phase phase, uint32_t first, uint32_t end)
{
    Ps__V1__Hold request = PS__V1__HOLD__INIT;
    request.phase = phase;
    request.ticket = hold->ticket;
    return call_new_control(OP_HOLD, first, end, &request);
}

static void renew(void *object)
{
    const PsHold *hold = object;
    client_try(hold->client, call_for(hold, PHASE(RENEW), 0, hold->client->n_shards));
}

void hold_release(const PsHold *hold)
{
    client_try(hold->client, call_for(hold, PHASE(RELEASE), 0, hold->client->n_shards));
}

PsStatus hold_ask_begin(const PsHold *hold, PsCall *call, PsPendingAsk *pending, PsError *error)
{
    call->unordered = true;
    return client_ask_begin(hold->client, call, client_deadline(hold->client), pending, error);
}

PsStatus hold_ask_end(const PsHold *hold, PsPendingAsk *pending, const ProtobufCMessageDescriptor *type,
                      GPtrArray **answersp, PsError *error)
{
    client_await_renewing(hold->client, pending, renew, (void *)hold);
    return client_ask_end(hold->client, pending, type, answersp, error);
}

PsStatus hold_ask(const PsHold *hold, PsOp op, const void *request, const ProtobufCMessageDescriptor *type,
                  GPtrArray **answersp, PsError *error)
{
    PsPendingAsk pending;
    TRY(hold_ask_begin(hold, call_new_control(op, 0, hold->client->n_shards, request), &pending, error));
    return hold_ask_end(hold, &pending, type, answersp, error);
}

static PsStatus hold_shards(PsHold *hold, uint32_t first, uint32_t end, PsError *error)
{
    PsCall *call = call_for(hold, PHASE(BEGIN), first, end);
    call->unordered = first > 0;
    PsPendingAsk pending;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(client_ask_begin(hold->client, call, client_deadline(hold->client), &pending, error));
    TRY(hold_ask_end(hold, &pending, &ps__v1__hold__descriptor, &answers, error));
    for (uint32_t shard = first; shard < end; shard++)
        hold->step = MAX(hold->step, ((const Ps__V1__Hold *)answers->pdata[shard])->step);
    return PS_OK;
}

/* Shard 0 comes first, and makes clients take turns. */
PsStatus hold_take(PsHold *hold, PsError *error)
{
    PsClient *client = hold->client;
    for (PsTime deadline = client_deadline(client);;) {
        hold->step = 0;
        if (hold_shards(hold, 0, 1, error) == PS_OK && hold_shards(hold, 1, client->n_shards, error) == PS_OK)
            return PS_OK;
        hold_release(hold);
        if (error->status != PS_BUSY || !client_back_off(client, &deadline, client->config.timeout, error))
            return error->status;
    }
}
