#include "psctl/pairs.h"

#include <stdio.h>

#include "pair.pb-c.h"
#include "psctl/output.h"

#define SYNC_POLL (50 * MILLISECOND)
#define ROLE(name) PS__V1__PAIR_STATUS__ROLE__ROLE_##name
#define ACTION(name) PS__V1__PAIR_REQUEST__ACTION__ACTION_##name

/* ---- Showing ---- */

static const char *role_name(const Ps__V1__PairStatus *pair)
{
    static const char *const names[] = {"none", "standby", "rising", "primary", "retired"};
    return (size_t)pair->role < G_N_ELEMENTS(names) ? names[pair->role] : "unknown";
}

static JsonObject *details_to_json(const Ps__V1__PairStatus *pair)
{
    JsonObject *object = json_object_new();
    json_object_set_string_member(object, "role", role_name(pair));
    json_object_set_string_member(object, "partner", *pair->partner ? pair->partner : NULL);
    json_object_set_int_member(object, "term", (gint64)pair->term);
    json_object_set_int_member(object, "takeovers", pair->takeovers);
    json_object_set_boolean_member(object, "stalled", pair->is_stalled);
    json_object_set_string_member(object, "trouble", *pair->trouble ? pair->trouble : NULL);
    return object;
}

JsonObject *pair_add_to_json(JsonObject *object, const PsSurveyed *server)
{
    const Ps__V1__PairStatus *pair = surveyed_pair(server);
    bool is_primary = surveyed_leads(server) && !((Ps__V1__StatusReply *)server->answer)->following;
    bool is_standby = pair && pair->role == ROLE(STANDBY);
    JsonObject *standby = is_standby || (pair && pair->has_standby) ? json_object_new() : NULL;
    if (standby) {
        json_object_set_string_member(standby, "address", is_standby ? server->address : pair->partner);
        json_object_set_boolean_member(standby, "in_sync", pair->in_sync);
    }
    json_object_set_string_member(object, "primary",
                                  is_primary                    ? server->address
                                  : is_standby && pair->in_sync ? pair->partner
                                                                : NULL);
    json_object_set_object_member(object, "standby", standby);
    json_object_set_object_member(object, "pair", pair ? details_to_json(pair) : NULL);
    return object;
}

void pair_print(const Ps__V1__PairStatus *pair)
{
    if (pair->role == ROLE(PRIMARY) && pair->has_standby)
        printf("  primary in term %" PRIu64 "; the standby at %s is %s\n", pair->term, pair->partner,
               pair->in_sync ? "in sync" : "NOT IN SYNC yet");
    else if (pair->role == ROLE(PRIMARY))
        printf("  primary in term %" PRIu64 "; NO STANDBY\n", pair->term);
    else if (pair->role == ROLE(STANDBY))
        printf("  standby of %s; %s\n", pair->partner, pair->in_sync ? "in sync" : "NOT KNOWN to be in sync");
    else
        printf("  %s; its partner is %s\n",
               pair->role == ROLE(RISING) ? "about to be the primary" : "NO ROLE yet",
               *pair->partner ? pair->partner : "not set");
    if (*pair->trouble || pair->is_stalled)
        printf("  %s%s\n", pair->is_stalled ? "STALLED: " : "",
               *pair->trouble ? pair->trouble : "it has not heard from its standby");
}

static PsStatus check_in_sync(const PsSurveyed *server, PsError *error)
{
    const Ps__V1__PairStatus *pair = surveyed_pair(server);
    if (!server->answer)
        return error_pass(error, &server->failure);
    if (!pair)
        return error_set(error, PS_CONFLICT, "shard %u at %s has no --partner", server->shard,
                         server->address);
    if (!surveyed_leads(server))
        return error_set(error, PS_UNAVAILABLE, "shard %u has no primary among the listed servers",
                         server->shard);
    if (!pair->in_sync)
        return error_set(error, PS_CONFLICT, "shard %u has no standby that is in sync%s%s", server->shard,
                         *pair->trouble ? ": " : "", pair->trouble);
    return PS_OK;
}

PsStatus pairs_await_sync(PsInvocation *invocation, GPtrArray **serversp, PsError *error)
{
    TRY(invocation_create_clients(invocation, error));
    for (PsTime deadline = client_deadline(invocation->client);; g_usleep(SYNC_POLL)) {
        PsStatus status = survey_statuses(invocation, serversp, error);
        for (size_t i = 0; status == PS_OK && i < (*serversp)->len; i++)
            status = check_in_sync((*serversp)->pdata[i], error);
        if (status == PS_OK || !*serversp || g_get_monotonic_time() >= deadline)
            return status;
        g_clear_pointer(serversp, g_ptr_array_unref);
    }
}

/* ---- Orders ---- */

static PsStatus give_order(PsInvocation *invocation, const char *address, Ps__V1__PairRequest__Action action,
                           PsError *error)
{
    Ps__V1__PairRequest request = PS__V1__PAIR_REQUEST__INIT;
    request.action = action;
    g_auto(PsShardAnswers) answers = {0};
    PsStatus status = invocation_reach_one(invocation, address, error)
                          ?: each_shard_ask(invocation->client, OP_PAIR, &request,
                                            &ps__v1__pair_status__descriptor, NULL, &answers, error);
    invocation_disconnect(invocation);
    return status;
}

PsStatus pair_promote(PsInvocation *invocation, const char *address, PsError *error)
{
    return give_order(invocation, address, ACTION(PROMOTE), error);
}

static PsStatus promote(PsInvocation *invocation, PsError *error)
{
    const char *address = invocation->arguments[0];
    if (strpbrk(address, ",|") || !*address)
        return usage_error(invocation, error, "promote takes the address of one psd, not '%s'", address);
    TRY(pair_promote(invocation, address, error));
    if (!invocation->json) {
        printf("%s is the primary\n", address);
        return PS_OK;
    }
    JsonObject *object = json_object_new();
    json_object_set_string_member(object, "primary", address);
    output_object(object);
    return PS_OK;
}

static char *shard_text;

static const GOptionEntry switchover_flags[] = {
    {"shard", 0, 0, G_OPTION_ARG_FILENAME, &shard_text, "Only this one (all, in turn)", "I"},
    {NULL},
};

/* Leaves the primaries of the chosen shards, if all of those can hand over. */
static PsStatus choose_primaries(PsInvocation *invocation, GPtrArray **serversp, PsError *error)
{
    if (survey_statuses(invocation, serversp, error) != PS_OK && !*serversp)
        return error->status;
    guint64 shard = 0;
    if (shard_text &&
        !g_ascii_string_to_unsigned(shard_text, 10, 0, invocation->client->n_shards - 1, &shard, NULL))
        return usage_error(invocation, error, "--shard is 0 to %u, not '%s'",
                           invocation->client->n_shards - 1, shard_text);
    for (guint i = (*serversp)->len; i-- > 0;)
        if (shard_text && ((PsSurveyed *)(*serversp)->pdata[i])->shard != shard)
            g_ptr_array_remove_index(*serversp, i);
    for (size_t i = 0; i < (*serversp)->len; i++)
        TRY(check_in_sync((*serversp)->pdata[i], error));
    return PS_OK;
}

static PsStatus switch_over(PsInvocation *invocation, PsError *error)
{
    g_autoptr(GPtrArray) primaries = NULL;
    TRY(choose_primaries(invocation, &primaries, error));
    invocation_disconnect(invocation);
    g_autoptr(JsonArray) switched = json_array_new();
    for (size_t i = 0; i < primaries->len; i++) {
        const PsSurveyed *old = primaries->pdata[i];
        if (give_order(invocation, old->address, ACTION(SWITCHOVER), error) != PS_OK)
            return error_prefix(error, "shard %u%s", old->shard,
                                i ? ", after those before it had switched" : "");
        JsonObject *object = json_object_new();
        json_object_set_int_member(object, "shard", old->shard);
        json_object_set_string_member(object, "primary", surveyed_pair(old)->partner);
        json_array_add_object_element(switched, object);
        if (!invocation->json)
            printf("shard %u: %s has handed over to %s\n", old->shard, old->address,
                   surveyed_pair(old)->partner);
    }
    if (invocation->json)
        output_array(g_steal_pointer(&switched));
    return PS_OK;
}

const PsCommand command_switchover =
                    {"switchover",     "[--shard I]", "Have each primary hand over to its standby", 0, 0,
                     switchover_flags, switch_over},
                command_promote = {
                    "promote", "ADDR", "Make that psd the primary; you vouch that its partner is gone", 1, 1,
                    NULL,      promote};
