#include "client/api/alter.h"

#include "client/api/declare.h"
#include "client/api/hold.h"
#include "client/api/warnings.h"
#include "client/core/public_struct.h"

static bool changes_table(const PsAlteration *alteration)
{
    bool changes = alteration->width || alteration->storage != -1;
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        changes |= G_STRUCT_MEMBER(const uint64_t, alteration, policy->in_alteration) != PS_UNCHANGED;
    return changes;
}

static PsStatus check(const PsAlteration *alteration, PsError *error)
{
    const char *optimizer = alteration->optimizer;
    if (optimizer && (strlen(optimizer) > MAX_SPEC || !g_utf8_validate(optimizer, -1, NULL)))
        return error_set(error, PS_INVALID, "an optimizer is at most %d bytes of UTF-8", MAX_SPEC);
    if (!optimizer &&
        (alteration->reduce != PS_REDUCE_DEFAULT || alteration->scale != 1 || alteration->on_arrival))
        return error_set(error, PS_INVALID,
                         "reduce, scale and on_arrival come with an optimizer; name that too");
    if (alteration->scale == 0)
        return error_set(error, PS_INVALID, "the scale must be finite and not 0");
    return PS_OK;
}

/* Applies all but the optimizer, which only a shard can read. */
static PsStatus redefine(const PsDefinition *old, const PsAlteration *alteration, PsDefinition *definition,
                         PsError *error)
{
    if (!old->width && changes_table(alteration))
        return error_set(error, PS_INVALID, "it is a dense variable, so only its optimizer can be altered");
    PsSpec spec = definition_spec(old);
    if (alteration->storage != -1)
        spec.storage = (PsDtype)alteration->storage;
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++) {
        uint64_t value = G_STRUCT_MEMBER(const uint64_t, alteration, policy->in_alteration);
        if (value != PS_UNCHANGED)
            G_STRUCT_MEMBER(uint64_t, &spec, policy->in_spec) = value;
    }
    TRY(definition_init(definition, old->name, old->shape, old->n_dims,
                        (int64_t)(alteration->width ?: old->width), &spec, error));
    definition->revision = old->revision;
    return PS_OK;
}

/* `request` has the optimizer. */
static PsStatus try_out(const PsHold *hold, Ps__V1__Alter request, const PsAlteration *alteration,
                        PsAltered *altered, PsError *error)
{
    request.trial = true;
    g_autoptr(GPtrArray) trials = NULL;
    TRY(hold_ask(hold, OP_ALTER, &request, &ps__v1__alter_trial__descriptor, &trials, error));
    PsDefinition latest = {0};
    for (uint32_t shard = 0; shard < trials->len; shard++) {
        const Ps__V1__AlterTrial *trial = trials->pdata[shard];
        PsDefinition found;
        TRY(message_to_definition(trial->definition, &found, error));
        altered->changed |= trial->retrains || (shard && found.revision != latest.revision);
        if (!shard || found.revision > latest.revision)
            latest = found;
    }
    TRY(redefine(&latest, alteration, &altered->definition, error));
    altered->changed |= !definitions_are_equal(&altered->definition, &latest);
    altered->definition.revision += altered->changed;
    return PS_OK;
}

static PsStatus stage(const PsHold *hold, const char *name, const PsAlteration *alteration,
                      PsAltered *altered, PsError *error)
{
    Ps__V1__Alter request = PS__V1__ALTER__INIT;
    request.name = (char *)name;
    request.ticket = hold->ticket;
    if (alteration->optimizer) {
        request.optimized_case = PS__V1__ALTER__OPTIMIZED_OPTIMIZER;
        request.optimizer = (char *)alteration->optimizer;
    }
    request.reduce = (Ps__V1__Reduce)alteration->reduce;
    request.scale = alteration->scale;
    request.on_arrival = alteration->on_arrival;
    TRY(try_out(hold, request, alteration, altered, error));
    if (!altered->changed)
        return PS_OK;
    Ps__V1__Definition definition = message_of_definition(&altered->definition);
    request.definition = &definition;
    request.step = hold->step;
    g_autoptr(GPtrArray) answers = NULL;
    return hold_ask(hold, OP_ALTER, &request, NULL, &answers, error);
}

static PsStatus commit(const PsHold *hold, PsError *error)
{
    Ps__V1__Alter request = PS__V1__ALTER__INIT;
    request.ticket = hold->ticket;
    request.commits = true;
    g_autoptr(GPtrArray) answers = NULL;
    if (hold_ask(hold, OP_ALTER, &request, NULL, &answers, error) == PS_OK)
        return PS_OK;
    return error_prefix(error, "it may be altered on some shards only, so alter it again");
}

static PsStatus alter_named(PsClient *client, const char *name, const PsAlteration *alteration,
                            PsAltered *altered, PsError *error)
{
    PsHold hold = hold_new(client);
    TRY(check(alteration, error));
    TRY(hold_take(&hold, error));
    *altered = (PsAltered){.step = hold.step};
    PsStatus status = stage(&hold, name, alteration, altered, error);
    if (status == PS_OK && altered->changed)
        return commit(&hold, error);
    hold_release(&hold);
    return status;
}

PsStatus client_alter(PsClient *client, const char *name, const PsAlteration *alteration, PsAltered *altered,
                      PsError *error)
{
    TRY(text_check_name("variable", name, error));
    PsStatus status = alter_named(client, name, alteration, altered, error);
    if (status != PS_OK) {
        g_autofree char *context = g_strdup_printf("variable '%s'", name);
        bool is_named = g_str_has_prefix(error->message, context);
        return status_is_fatal(status) || is_named ? status : error_prefix(error, "%s", context);
    }
    if (altered->changed && definition_expires(&altered->definition) && !*altered->definition.optimizer)
        api_warn(EXPIRES_UNTRAINED, name);
    return PS_OK;
}

static PsStatus alter(PsVariable *variable, const PsAlteration *given, PsError *error)
{
    REQUIRE(variable);
    TRY(client_check(variable->client, error));
    PsAlteration alteration = PS_ALTERATION_INIT;
    TRY(public_struct_read(&alteration, given, "PsAlteration", error));
    PsAltered altered;
    TRY(client_alter(variable->client, variable->name, &alteration, &altered, error));
    return client_refresh(variable, error);
}

PsStatus ps_alter(PsVariable *variable, const PsAlteration *alteration)
{
    PsError error;
    return api_return(alter(variable, alteration, &error), &error);
}
