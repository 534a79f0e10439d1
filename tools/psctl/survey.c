#include "psctl/survey.h"

#include "common/wire/servers.h"

static void free_surveyed(void *object)
{
    g_autofree PsSurveyed *server = object;
    g_free(server->address);
    message_free(server->answer);
}

static PsStatus check_fatal(PsClient *client, PsError *error)
{
    LOCK(&client->runtime.lock);
    return client->runtime.schedule.fatal.status ? (*error = client->runtime.schedule.fatal).status : PS_OK;
}

static void begin_asking(PsClient *client, PsOp op, const void *request, PsSurveyed *server,
                         PsPendingAsk *pending)
{
    PsCall *call = call_new_control(op, server->shard, server->shard + 1, request);
    call->unordered = true;
    client_ask_begin(client, call, client_deadline(client), pending, &server->failure);
}

PsStatus survey(PsInvocation *invocation, PsOp op, const void *request,
                const ProtobufCMessageDescriptor *type, GPtrArray **serversp, PsError *error)
{
    TRY(invocation_create_clients(invocation, error));
    g_autoptr(GPtrArray) servers = g_ptr_array_new_with_free_func(free_surveyed), askers = g_ptr_array_new();
    for (uint32_t shard = 0; shard < invocation->client->n_shards; shard++) {
        g_auto(GStrv) addresses = servers_split_alternatives(invocation->servers[shard]);
        for (size_t i = 0; addresses[i]; i++) {
            PsSurveyed server = {.shard = shard, .address = g_strdup(addresses[i])};
            g_ptr_array_add(servers, g_memdup2(&server, sizeof server));
            g_ptr_array_add(askers, invocation->clients->pdata[i]);
        }
    }
    g_autofree PsPendingAsk *pending = g_new0(PsPendingAsk, servers->len);
    for (size_t i = 0; i < servers->len; i++)
        begin_asking(askers->pdata[i], op, request, servers->pdata[i], &pending[i]);
    PsStatus status = PS_OK;
    for (size_t i = 0; i < servers->len; i++) {
        PsSurveyed *server = servers->pdata[i];
        g_autoptr(GPtrArray) heard = NULL;
        if (pending[i].packed &&
            client_ask_end(askers->pdata[i], &pending[i], type, &heard, &server->failure) == PS_OK)
            server->answer = g_steal_pointer(&heard->pdata[server->shard]);
        if (status == PS_OK && server->failure.status != PS_OK)
            status = (*error = server->failure).status;
    }
    for (size_t i = 0; i < invocation->clients->len; i++)
        TRY(check_fatal(invocation->clients->pdata[i], error));
    *serversp = g_steal_pointer(&servers);
    return status;
}
