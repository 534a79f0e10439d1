/* Each lookup goes on as soon as its own answer has come. If they went in step, two clients could each hold a
 * variable until the other had let go of its own. */
#include "client/api/lookup.h"

#include "client/api/attach.h"
#include "client/api/view.h"
#include "client/api/warnings.h"
#include "client/runtime/future.h"

/* A name keeps its number, so that old handles stay valid, unless that is `outworn`. */
static void choose_number(PsClient *client, PsLookup *lookup, bool outworn)
{
    LOCK(&client->runtime.lock);
    const char *name = lookup->definition.name;
    void *number = NULL;
    if (lookup->refreshed) {
        number = GUINT_TO_POINTER(lookup->refreshed->number);
    } else if (!g_hash_table_lookup_extended(client->by_name, name, NULL, &number) ||
               (outworn && GPOINTER_TO_UINT(number) == lookup->number)) {
        number = GUINT_TO_POINTER(client->variables->len);
        g_hash_table_insert(client->by_name, g_strdup(name), number);
        g_ptr_array_add(client->variables, NULL);
    }
    lookup->number = GPOINTER_TO_UINT(number);
    const PsVariable *handle = client->variables->pdata[lookup->number];
    lookup->handle_width = handle ? handle->width : 0;
}

/* The client is locked. */
static PsVariable *new_handle(PsClient *client, const PsLookup *lookup)
{
    const PsSchedule *schedule = &client->runtime.schedule;
    PsLanes lanes = lanes_choose(schedule->config, schedule->n_shards, &lookup->definition, lookup->number,
                                 client->n_tables, schedule->shards[0]->caller.n_threads);
    for (uint32_t shard = 0; shard < schedule->n_shards; shard++)
        client->reads_followers |= schedule->shards[shard]->caller.is_follower;
    lanes = client->reads_followers ? (PsLanes){.count = 1} : lanes;
    client->n_tables += lookup->definition.width != 0;
    return variable_new(client, lookup->number, client->n_shards, lanes, &lookup->definition);
}

/* ---- Asking ---- */

static PsCall *new_assignment(PsClient *client, PsLookup *lookup)
{
    LOCK(&client->runtime.lock);
    lookup->filled = new_handle(client, lookup);
    return call_new_dense(OP_ASSIGN, lookup->filled, (void *)lookup->values);
}

static PsCall *new_declaration(const PsClient *client, const PsLookup *lookup, uint32_t first, uint32_t end)
{
    Ps__V1__Definition message = message_of_definition(&lookup->definition);
    Ps__V1__Declaration declaration = PS__V1__DECLARATION__INIT;
    declaration.definition = &message;
    declaration.hold = lookup->values || client->n_shards > 1;
    declaration.token = lookup->token;
    declaration.handle_width = lookup->handle_width;
    return call_new_control(OP_DECLARE, first, end, &declaration);
}

static PsCall *new_open(const PsLookup *lookup, uint32_t first, uint32_t end)
{
    Ps__V1__Open open = PS__V1__OPEN__INIT;
    open.name = (char *)lookup->definition.name;
    open.token = lookup->token;
    open.handle_width = lookup->handle_width;
    open.abandon = lookup->stage == STAGE_ABANDON;
    return call_new_control(OP_OPEN, first, end, &open);
}

static PsCall *new_call(PsClient *client, PsLookup *lookup)
{
    switch (lookup->stage) {
    case STAGE_DECLARE_FIRST:
        return new_declaration(client, lookup, 0, 1);
    case STAGE_DECLARE_REST:
        return new_declaration(client, lookup, 1, client->n_shards);
    case STAGE_ASSIGN:
        return new_assignment(client, lookup);
    case STAGE_OPEN_FIRST:
        return new_open(lookup, 0, 1);
    case STAGE_OPEN_REST:
        return new_open(lookup, 1, client->n_shards);
    default:
        return new_open(lookup, 0, client->n_shards);
    }
}

static PsStatus begin_stage(PsClient *client, PsLookup *lookup, PsError *error)
{
    PsCall *call = new_call(client, lookup);
    call->number = lookup->number;
    if (lookup->stage == STAGE_ABANDON) /* the hold also lapses by itself */
        call->timeout = SECOND;
    return client_ask_begin(client, call, &lookup->ask, error);
}

/* ---- Answers ---- */

static bool have_same_kind_of_optimizer(const PsDefinition *a, const PsDefinition *b)
{
    size_t length = strcspn(a->optimizer, "(");
    return length == strcspn(b->optimizer, "(") && memcmp(a->optimizer, b->optimizer, length) == 0;
}

/* An alteration was cut short, or a shard has restarted from a checkpoint before it. */
static void note_torn(PsLookup *lookup, uint32_t shard, const PsDefinition *definition)
{
    if (lookup->torn.status == PS_CONFLICT)
        return;
    lookup->is_torn = true;
    bool is_usable = definitions_have_same_shape(definition, &lookup->definition) &&
                     have_same_kind_of_optimizer(definition, &lookup->definition);
    g_autofree char *first = definition_describe_whole(&lookup->definition);
    g_autofree char *other = definition_describe_whole(definition);
    error_format(
        &lookup->torn, is_usable ? PS_OK : PS_CONFLICT,
        "not all shards have its last alteration, which `psctl alter %s` completes: it is %s on shard 0, "
        "but %s on shard %u",
        definition->name, first, other, shard);
}

/* A psd skips a policy that is newer than it, and says nothing. The other shards get shard 0's definition. */
static void warn_of_ignored_policies(const PsDefinition *declared, const PsDefinition *found, uint32_t shard)
{
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        if (policy->may_be_unknown && definition_policy(declared, policy) &&
            !definition_policy(found, policy))
            api_warn("table '%s' has no %s on %s shard, since the psd of shard %u is too old for that",
                     declared->name, policy->name, shard ? "one" : "any", shard);
}

static PsStatus take_binding(PsLookup *lookup, uint32_t shard, const Ps__V1__Binding *answer, PsError *error)
{
    PsDefinition definition;
    TRY(description_read_definition(answer->variable, &definition, error));
    if (lookup->stage <= STAGE_DECLARE_REST && !lookup->handle_width && !*answer->warning &&
        (shard == 0 || definition.revision == lookup->definition.revision))
        warn_of_ignored_policies(&lookup->definition, &definition, shard);
    if (shard == 0) {
        lookup->definition = definition;
        lookup->token = answer->token;
        lookup->holds |= answer->held;
        lookup->stats = (PsPartStats){0};
        if (lookup->warns && *answer->warning)
            api_warn("%s", answer->warning);
    }
    if (definition.revision != lookup->definition.revision) {
        note_torn(lookup, shard, &definition);
    } else if (!definitions_have_same_shape(&definition, &lookup->definition)) {
        g_autofree char *here = definition_describe(&definition),
                        *there = definition_describe(&lookup->definition);
        return error_set(error, PS_CONFLICT, "it is %s on shard 0, but %s on shard %u", there, here, shard);
    }
    lookup->stats = description_add_stats(lookup->stats, answer->variable);
    return PS_OK;
}

static PsStatus end_stage(PsClient *client, PsLookup *lookup, PsError *error)
{
    bool binds = lookup->stage != STAGE_ASSIGN && lookup->stage != STAGE_ABANDON;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(pending_ask_end(&lookup->ask, binds ? &ps__v1__binding__descriptor : NULL, &answers, error));
    for (uint32_t shard = 0; binds && shard < client->n_shards; shard++)
        if (answers->pdata[shard])
            TRY(take_binding(lookup, shard, answers->pdata[shard], error));
    return PS_OK;
}

static bool has_other_width(const PsLookup *lookup)
{
    return lookup->handle_width && lookup->definition.width &&
           lookup->definition.width != lookup->handle_width;
}

static PsStatus keep_handle(PsClient *client, PsLookup *lookup, PsError *error)
{
    if (lookup->torn.status == PS_CONFLICT)
        return error_pass(error, &lookup->torn);
    lookup->variable = lookup->refreshed;
    if (has_other_width(lookup))
        return PS_OK;
    LOCK(&client->runtime.lock);
    PsVariable **handle = (PsVariable **)&client->variables->pdata[lookup->number];
    if (*handle && !variable_fits(*handle, &lookup->definition))
        return error_set(error, PS_CONFLICT,
                         "this client has a handle on an earlier variable of this name, which "
                         "was defined otherwise; connect anew");
    *handle = *handle ?: new_handle(client, lookup);
    variable_set_description(*handle, &lookup->definition, lookup->stats);
    lookup->variable = *handle;
    return PS_OK;
}

/* ---- Stages ---- */

static bool skips_stage(const PsClient *client, const PsLookup *lookup)
{
    bool for_the_rest = lookup->stage == STAGE_DECLARE_REST || lookup->stage == STAGE_OPEN_REST;
    bool for_a_holder = lookup->stage >= STAGE_DECLARE_REST && lookup->stage <= STAGE_OPEN_FIRST;
    return (for_the_rest && client->n_shards == 1) || (for_a_holder && !lookup->holds) ||
           (lookup->stage == STAGE_ASSIGN && !lookup->values);
}

/* After the last stage. The shards seem to differ also if an alteration came between their answers. */
static void open_again_if_needed(PsClient *client, PsLookup *lookup)
{
    bool was_torn_so = lookup->n_torn && lookup->torn_revision == lookup->definition.revision;
    if (lookup->is_torn && !was_torn_so) {
        lookup->n_torn++;
        lookup->torn_revision = lookup->definition.revision;
    } else if (lookup->torn.status != PS_CONFLICT && has_other_width(lookup) && !lookup->refreshed) {
        choose_number(client, lookup, true);
    } else {
        return;
    }
    lookup->stage = STAGE_OPEN_FIRST;
    lookup->token = 0;
    lookup->holds = lookup->is_torn = false;
    lookup->torn.status = PS_OK;
}

/* `failure` is NULL if the stage has succeeded. */
static void choose_next_stage(PsClient *client, PsLookup *lookup, const PsError *failure)
{
    if (lookup->stage == STAGE_ABANDON) {
        lookup->stage = STAGE_DONE;
    } else if (failure) {
        lookup->error = *failure;
        lookup->stage = lookup->holds ? STAGE_ABANDON : STAGE_DONE;
    } else {
        do
            lookup->stage++;
        while (skips_stage(client, lookup));
        if (lookup->stage == STAGE_DONE)
            open_again_if_needed(client, lookup);
    }
}

static void go_on(PsClient *client, PsLookup *lookup)
{
    for (PsError error; lookup->stage != STAGE_DONE && begin_stage(client, lookup, &error) != PS_OK;)
        choose_next_stage(client, lookup, &error);
}

static void conclude(PsClient *client, PsLookup *lookup)
{
    g_clear_pointer(&lookup->filled, variable_free);
    PsStatus status = lookup->error.status ?: keep_handle(client, lookup, &lookup->error);
    if (status != PS_OK && !status_is_fatal(status))
        error_prefix(&lookup->error, "variable '%s'", lookup->definition.name);
}

static bool has_answer(const PsLookup *lookup)
{
    return lookup->ask.future->done;
}

static bool any_has_answer(const void *object)
{
    const GPtrArray *open = object;
    for (size_t i = 0; i < open->len; i++)
        if (has_answer(open->pdata[i]))
            return true;
    return false;
}

static void await_any(PsClient *client, const GPtrArray *open)
{
    {
        LOCK(&client->runtime.lock);
        if (runtime_await(&client->runtime, any_has_answer, open, NEVER))
            return;
    }
    for (size_t i = 0; i < open->len; i++) /* the wait was interrupted */
        future_cancel(((PsLookup *)open->pdata[i])->ask.future);
}

/* Keeps the order, so that the variables of one client are made in the order in which it lists them. */
static void take_answers(PsClient *client, GPtrArray *open)
{
    int n_kept = 0;
    for (size_t i = 0; i < open->len; i++) {
        PsLookup *lookup = open->pdata[i];
        if (lookup->stage != STAGE_DONE && has_answer(lookup)) {
            PsError error;
            choose_next_stage(client, lookup, end_stage(client, lookup, &error) == PS_OK ? NULL : &error);
            go_on(client, lookup);
        }
        if (lookup->stage != STAGE_DONE)
            open->pdata[n_kept++] = lookup;
    }
    g_ptr_array_set_size(open, n_kept);
}

/* Runs those whose outcome so far is PS_MOVED, from their beginning. `given` has them as they were. */
static PsStatus run_moved(PsClient *client, PsLookup *lookups, const PsLookup *given, size_t n_lookups)
{
    g_autoptr(GPtrArray) open = g_ptr_array_new();
    for (PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++) {
        if (lookup->error.status != PS_MOVED)
            continue;
        g_clear_pointer(&lookup->filled, variable_free);
        *lookup = given[lookup - lookups];
        choose_number(client, lookup, false);
        lookup->stage = lookup->declares ? STAGE_DECLARE_FIRST : STAGE_OPEN_FIRST;
        go_on(client, lookup);
        g_ptr_array_add(open, lookup);
    }
    for (take_answers(client, open); open->len; take_answers(client, open))
        await_any(client, open);
    for (const PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++)
        if (lookup->error.status == PS_MOVED)
            return PS_MOVED;
    return PS_OK;
}

PsStatus lookups_run(PsClient *client, PsLookup *lookups, size_t n_lookups, PsError *error)
{
    TRY(client_attach(client, n_lookups && lookups->declares, error));
    g_autofree PsLookup *given = g_memdup2(lookups, n_lookups * sizeof *lookups);
    for (PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++)
        lookup->error = moved_error;
    PsStatus status = WITHIN_VIEW(client, error, run_moved(client, lookups, given, n_lookups));
    for (PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++)
        if (lookup->error.status == PS_MOVED && status != PS_MOVED)
            lookup->error = *error;
    for (PsLookup *lookup = lookups; lookup < lookups + n_lookups; lookup++)
        conclude(client, lookup);
    return PS_OK;
}
