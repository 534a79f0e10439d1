#include "client/api/alter.h"

#include "client/api/hold.h"
#include "client/api/view.h"
#include "client/api/warnings.h"

#define MAX_EQUAL_TRIALS 3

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
    if (!optimizer && (alteration->reduce != PS_REDUCE_DEFAULT || alteration->scale != 0 ||
                       alteration->on_arrival || alteration->not_on_arrival))
        return error_set(error, PS_INVALID,
                         "reduce, scale and on_arrival come with an optimizer; name that too");
    if (alteration->on_arrival && alteration->not_on_arrival)
        return error_set(error, PS_INVALID, "on_arrival cannot be turned both on and off");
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

/* 0 if all shards have had the same tunes. */
static uint64_t compare_tunes(const GPtrArray *trials)
{
    uint64_t difference = 0, first = ((const Ps__V1__AlterTrial *)trials->pdata[0])->tunes;
    for (uint32_t shard = 1; shard < trials->len; shard++)
        difference = difference * 31 + (((const Ps__V1__AlterTrial *)trials->pdata[shard])->tunes - first);
    return difference;
}

/* A tune that has reached only some shards would be overwritten on those, and would count on the others. So
 * it is let in, and the trial is repeated. A difference that stays is from before a shard's restart. */
static PsStatus ask_between_tunes(const PsHold *hold, Ps__V1__Alter request, GPtrArray **trialsp,
                                  PsError *error)
{
    request.trial = true;
    PsTime deadline = client_deadline(hold->client);
    for (uint64_t last = 0, n_equal = 0;;) {
        request.admits_tunes = request.optimized_case != PS__V1__ALTER__OPTIMIZED_OPTIMIZER;
        TRY(hold_ask(hold, OP_ALTER, &request, &ps__v1__alter_trial__descriptor, trialsp, error));
        uint64_t difference = request.admits_tunes ? 0 : compare_tunes(*trialsp);
        n_equal = difference == last ? n_equal + 1 : 1;
        if (!difference || n_equal == MAX_EQUAL_TRIALS)
            return PS_OK;
        last = difference;
        g_clear_pointer(trialsp, g_ptr_array_unref);
        request.admits_tunes = true;
        TRY(hold_ask(hold, OP_ALTER, &request, NULL, NULL, error));
        error_format(error, PS_TIMEOUT, "it is being tuned without a pause");
        if (!client_back_off(hold->client, &deadline, 0, error))
            return error->status ?: PS_TIMEOUT;
    }
}

static PsStatus try_out(const PsHold *hold, const Ps__V1__Alter *request, const PsAlteration *alteration,
                        PsAltered *altered, PsError *error)
{
    g_autoptr(GPtrArray) trials = NULL;
    TRY(ask_between_tunes(hold, *request, &trials, error));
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
    request.not_on_arrival = alteration->not_on_arrival;
    request.step = hold->step;
    TRY(try_out(hold, &request, alteration, altered, error));
    if (!altered->changed)
        return PS_OK;
    Ps__V1__Definition definition = message_of_definition(&altered->definition);
    request.definition = &definition;
    return hold_ask(hold, OP_ALTER, &request, NULL, NULL, error);
}

static PsStatus ask_to_commit(const PsHold *hold, bool trial, PsError *error)
{
    Ps__V1__Alter request = PS__V1__ALTER__INIT;
    request.ticket = hold->ticket;
    request.commits = true;
    request.trial = trial;
    return hold_ask(hold, OP_ALTER, &request, NULL, NULL, error);
}

typedef struct {
    const char *name;
    const PsAlteration *alteration;
    PsAltered *altered;
    bool has_committed; /* in an earlier try, on some shards or on all */
} PsAltering;

/* A try that follows a commit which reached only some shards completes that commit. */
static PsStatus alter_held(const PsHold *hold, void *object, PsError *error)
{
    PsAltering *altering = object;
    PsAltered altered = {.step = hold->step};
    TRY(stage(hold, altering->name, altering->alteration, &altered, error));
    if (altered.changed || !altering->has_committed)
        *altering->altered = altered;
    if (!altered.changed) {
        hold_release(hold);
        return PS_OK;
    }
    TRY(ask_to_commit(hold, true, error)); /* a shard may have stopped while the others were staging */
    if (altering->has_committed && hold->client->n_shards > 1)
        api_warn("the alteration of variable '%s' was cut short, as by a takeover, and is repeated; its "
                 "shards may change at different steps",
                 altering->name);
    altering->has_committed = true;
    if (ask_to_commit(hold, false, error) != PS_OK)
        return error_prefix(error, "it may be altered on some shards only, so alter it again");
    return PS_OK;
}

PsStatus client_alter(PsClient *client, const char *name, const PsAlteration *alteration, PsAltered *altered,
                      PsError *error)
{
    TRY(text_check_name("variable", name, error));
    PsHeldWork work = {.work = alter_held, .object = &(PsAltering){name, alteration, altered}};
    PsStatus status = check(alteration, error) ?: WITHIN_VIEW(client, error, hold_run(client, work, error));
    if (status != PS_OK) {
        g_autofree char *context = g_strdup_printf("variable '%s'", name);
        bool is_named = g_str_has_prefix(error->message, context);
        return status_is_fatal(status) || is_named ? status : error_prefix(error, "%s", context);
    }
    if (altered->changed && definition_expires(&altered->definition) && !*altered->definition.optimizer)
        api_warn(EXPIRES_UNTRAINED, name);
    return PS_OK;
}
