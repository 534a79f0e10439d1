#include "psctl/survey.h"

#include "client/api/attach.h"
#include "client/api/view.h"
#include "common/wire/servers.h"

#define FIRST_ROUND (50 * MILLISECOND)

static void free_surveyed(void *object)
{
    g_autofree PsSurveyed *server = object;
    g_free(server->address);
    message_free(server->answer);
}

static void begin_asking(PsClient *client, PsOp op, const void *request, PsTime deadline, PsSurveyed *server,
                         PsPendingAsk *pending)
{
    PsCall *call = call_new_control(op, server->shard, server->shard + 1, request);
    call->deadline = deadline;
    client_ask_begin(client, call, pending, &server->failure);
}

static PsStatus ask_all(PsInvocation *invocation, PsOp op, const void *request,
                        const ProtobufCMessageDescriptor *type, PsTime deadline, GPtrArray **serversp,
                        PsError *error)
{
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
        begin_asking(askers->pdata[i], op, request, deadline, servers->pdata[i], &pending[i]);
    PsStatus status = PS_OK;
    for (size_t i = 0; i < servers->len; i++) {
        PsSurveyed *server = servers->pdata[i];
        if (pending[i].future)
            pending_ask_end_one(&pending[i], server->shard, type, &server->answer, &server->failure);
        if (server->failure.status == PS_MOVED || (status == PS_OK && server->failure.status != PS_OK))
            status = error_pass(error, &server->failure);
    }
    if (status == PS_MOVED) {
        invocation_follow_map(invocation);
        TRY(invocation_create_clients(invocation, error));
        return PS_MOVED;
    }
    for (size_t i = 0; i < invocation->clients->len; i++)
        TRY(client_check_fatal(invocation->clients->pdata[i], error));
    *serversp = g_steal_pointer(&servers);
    return status;
}

PsStatus survey(PsInvocation *invocation, PsOp op, const void *request,
                const ProtobufCMessageDescriptor *type, GPtrArray **serversp, PsError *error)
{
    TRY(invocation_create_clients(invocation, error));
    PsStatus status = PS_MOVED;
    for (int n_tries = 0; n_tries < MAX_VIEWS && status == PS_MOVED; n_tries++)
        status = ask_all(invocation, op, request, type, client_deadline(invocation->client), serversp, error);
    return status;
}

/* ---- Statuses ---- */

const Ps__V1__PairStatus *surveyed_pair(const PsSurveyed *server)
{
    return server->answer ? ((const Ps__V1__StatusReply *)server->answer)->pair : NULL;
}

bool surveyed_leads(const PsSurveyed *server)
{
    const Ps__V1__PairStatus *pair = surveyed_pair(server);
    return server->answer && (!pair || pair->role == PS__V1__PAIR_STATUS__ROLE__ROLE_PRIMARY);
}

/* Leaves only the primary among the servers of a pair, which begin at `*indexp`, and moves that on to the
 * next shard. Fails if waiting might change the picture. */
static PsStatus settle_shard(GPtrArray *servers, size_t *indexp, PsError *error)
{
    size_t first = *indexp, end = first;
    uint32_t shard = ((PsSurveyed *)servers->pdata[first])->shard;
    PsSurveyed *primary = NULL, *paired = NULL, *failed = NULL;
    for (PsSurveyed *server; end < servers->len && (server = servers->pdata[end])->shard == shard; end++) {
        const Ps__V1__PairStatus *pair = surveyed_pair(server);
        if (pair && surveyed_leads(server) && (!primary || pair->term > surveyed_pair(primary)->term))
            primary = server;
        paired = pair ? server : paired;
        failed = failed ?: server->answer ? NULL : server;
    }
    bool is_alone = end == first + 1;
    for (size_t i = end; primary && i-- > first;)
        if (servers->pdata[i] != primary)
            g_ptr_array_remove_index(servers, (guint)i);
    *indexp = primary ? first + 1 : end;
    if (primary && surveyed_pair(primary)->is_stalled)
        return error_set(error, PS_UNAVAILABLE, "shard %u is stalled", shard);
    if (primary || (paired && is_alone && surveyed_pair(paired)->in_sync))
        return PS_OK;
    if (paired)
        return error_set(error, PS_UNAVAILABLE, "shard %u has no primary", shard);
    return failed ? error_pass(error, &failed->failure) : PS_OK;
}

static PsStatus settle(GPtrArray *servers, PsError *error)
{
    PsStatus status = PS_OK;
    for (size_t index = 0; index < servers->len;) {
        PsError later;
        PsStatus found = settle_shard(servers, &index, status == PS_OK ? error : &later);
        status = status ?: found;
    }
    return status;
}

/* Each round waits twice as long as the last, so that a dead partner costs little time. */
PsStatus survey_statuses(PsInvocation *invocation, GPtrArray **serversp, PsError *error)
{
    TRY(invocation_create_clients(invocation, error));
    PsTime deadline = client_deadline(invocation->client);
    for (PsTime length = FIRST_ROUND;; length *= 2) {
        PsTime end = g_get_monotonic_time() + length;
        bool is_last = end + length >= deadline || invocation->clients->len == 1;
        g_autoptr(GPtrArray) servers = NULL;
        PsStatus status = ask_all(invocation, OP_STATUS, NULL, &ps__v1__status_reply__descriptor,
                                  is_last ? deadline : end, &servers, error);
        if (status == PS_MOVED && g_get_monotonic_time() < deadline)
            continue;
        if (!servers && status == PS_RESTARTED && !is_last) { /* as one of a pair does to change its role */
            invocation_disconnect(invocation);
            TRY(invocation_create_clients(invocation, error));
            continue;
        }
        if (!servers || (status = settle(servers, error)) == PS_OK || is_last) {
            *serversp = g_steal_pointer(&servers);
            return status;
        }
        g_usleep((gulong)MAX(end - g_get_monotonic_time(), 0));
    }
}
