#include "client/api/declare.h"

#include "client/api/attach.h"
#include "client/api/control.h"
#include "client/core/public_struct.h"

/* A declare or an open under way. */
typedef struct {
    PsClient *client;
    const char *name;
    uint32_t number;
    PsDefinition definition; /* shard 0's */
    uint64_t token;
    bool held;
    PsPartStats stats;
} PsLookup;

/* Whether the two have the same width and storage, or else the same dtype and shape. */
static bool have_same_layout(const PsDefinition *a, const PsDefinition *b)
{
    if (a->width || b->width)
        return a->width == b->width && a->storage == b->storage;
    return a->dtype == b->dtype && a->n_dims == b->n_dims &&
           memcmp(a->shape, b->shape, a->n_dims * sizeof *a->shape) == 0;
}

/* Sends a Declaration or an Open to some shards, and adds up their answers. */
static PsStatus bind(PsLookup *lookup, PsOp op, uint32_t first, uint32_t end, const void *message,
                     PsError *error)
{
    PsCall *call = call_new_control(op, first, end, message);
    call->number = lookup->number;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(client_ask(lookup->client, call, client_deadline(lookup->client), &ps__v1__binding__descriptor,
                   &answers, error));
    for (uint32_t shard = first; shard < end; shard++) {
        const Ps__V1__Binding *answer = answers->pdata[shard];
        PsDefinition definition;
        TRY(description_read_definition(answer->variable, &definition, error));
        if (shard == 0) {
            lookup->definition = definition;
            lookup->token = answer->token;
            lookup->held = answer->held;
            lookup->stats = (PsPartStats){0};
        }
        if (!have_same_layout(&definition, &lookup->definition)) {
            g_autofree char *here = definition_describe(&definition),
                            *there = definition_describe(&lookup->definition);
            return error_set(error, PS_CONFLICT, "it is %s on shard 0, but %s on shard %u", there, here,
                             shard);
        }
        lookup->stats = description_add_stats(lookup->stats, answer->variable);
    }
    return PS_OK;
}

static PsStatus open_on(PsLookup *lookup, uint32_t first, uint32_t end, PsError *error)
{
    Ps__V1__Open open = PS__V1__OPEN__INIT;
    open.name = (char *)lookup->name;
    open.token = lookup->token;
    return bind(lookup, OP_OPEN, first, end, &open, error);
}

static PsStatus open_everywhere(PsLookup *lookup, PsError *error)
{
    TRY(open_on(lookup, 0, 1, error));
    return open_on(lookup, 1, lookup->client->n_shards, error);
}

static PsStatus declare_on(PsLookup *lookup, uint32_t first, uint32_t end, const PsDefinition *definition,
                           bool hold, PsError *error)
{
    Ps__V1__Definition message = message_of_definition(definition);
    Ps__V1__Declaration declaration = PS__V1__DECLARATION__INIT;
    declaration.definition = &message;
    declaration.hold = hold;
    declaration.token = lookup->token;
    return bind(lookup, OP_DECLARE, first, end, &declaration, error);
}

static PsStatus fill(PsLookup *lookup, const void *values, PsError *error)
{
    PsClient *client = lookup->client;
    TRY(declare_on(lookup, 1, client->n_shards, &lookup->definition, true, error));
    if (values) {
        g_autoptr(PsVariable) variable = variable_new(client, lookup->number, client->n_shards,
                                                      client->config.n_lanes, &lookup->definition);
        TRY(client_run(client, call_new_dense(OP_ASSIGN, variable, (void *)values), client_deadline(client),
                       error));
    }
    return open_everywhere(lookup, error);
}

static void abandon(const PsLookup *lookup)
{
    Ps__V1__Open open = PS__V1__OPEN__INIT;
    open.abandon = true;
    PsCall *call = call_new_control(OP_OPEN, 0, lookup->client->n_shards, &open);
    call->number = lookup->number;
    call->timeout = SECOND;
    PsError ignored; /* the hold also lapses by itself */
    client_run(lookup->client, call, runtime_now(&lookup->client->runtime) + SECOND, &ignored);
}

static PsStatus declare_everywhere(PsLookup *lookup, const PsDefinition *definition, const void *values,
                                   PsError *error)
{
    uint32_t n_shards = lookup->client->n_shards;
    TRY(declare_on(lookup, 0, 1, definition, values || n_shards > 1, error));
    if (!lookup->held)
        return open_on(lookup, 1, n_shards, error);
    PsStatus status = fill(lookup, values, error);
    if (status != PS_OK)
        abandon(lookup);
    return status;
}

/* A name keeps its number, so that old handles stay valid. */
static uint32_t number_for(PsClient *client, const char *name)
{
    LOCK(&client->runtime.lock);
    void *number = NULL;
    if (g_hash_table_lookup_extended(client->by_name, name, NULL, &number))
        return GPOINTER_TO_UINT(number);
    g_hash_table_insert(client->by_name, g_strdup(name), GUINT_TO_POINTER(client->variables->len));
    g_ptr_array_add(client->variables, NULL);
    return client->variables->len - 1;
}

static PsStatus keep_handle(const PsLookup *lookup, PsVariable **variablep, PsError *error)
{
    PsClient *client = lookup->client;
    LOCK(&client->runtime.lock);
    PsVariable **handle = (PsVariable **)&client->variables->pdata[lookup->number];
    if (*handle && !variable_fits(*handle, &lookup->definition))
        return error_set(error, PS_CONFLICT,
                         "this client has a handle on an earlier variable of this name, which "
                         "was defined otherwise; connect anew");
    if (!*handle)
        *handle = variable_new(client, lookup->number, client->n_shards, client->config.n_lanes,
                               &lookup->definition);
    variable_set_description(*handle, &lookup->definition, lookup->stats);
    *variablep = *handle;
    return PS_OK;
}

/* Opens the variable if `definition` is NULL. */
static PsStatus look_up(PsClient *client, const char *name, const PsDefinition *definition,
                        const void *values, PsVariable **variablep, PsError *error)
{
    REQUIRE(variablep);
    TRY(client_attach(client, definition != NULL, error));
    PsLookup lookup = {.client = client, .name = name, .number = number_for(client, name)};
    PsStatus status =
        definition ? declare_everywhere(&lookup, definition, values, error) : open_everywhere(&lookup, error);
    if (status == PS_OK)
        status = keep_handle(&lookup, variablep, error);
    return status == PS_OK || status_is_fatal(status) ? status : error_prefix(error, "variable '%s'", name);
}

PsStatus client_declare(PsClient *client, const PsDefinition *definition, PsVariable **variablep,
                        PsError *error)
{
    return look_up(client, definition->name, definition, NULL, variablep, error);
}

static PsStatus declare(PsClient *client, const char *name, const int64_t *shape, size_t n_dims,
                        int64_t width, const PsSpec *given, PsVariable **variablep, PsError *error)
{
    TRY(client_check(client, error));
    PsSpec spec = PS_SPEC_INIT;
    TRY(public_struct_read(&spec, given, "PsSpec", error));
    PsDefinition definition;
    TRY(definition_init(&definition, name, shape, n_dims, width, &spec, error));
    if (width && spec.values)
        return error_set(error, PS_INVALID, "variable '%s': a table takes no initial values; assign its rows",
                         name);
    if (spec.wire != PS_FLOAT32 && (spec.wire != PS_BFLOAT16 || spec.dtype != PS_FLOAT32))
        return error_set(error, PS_INVALID,
                         "variable '%s': only float32 can travel as another dtype, bfloat16", name);
    TRY(look_up(client, name, &definition, spec.values, variablep, error));
    (*variablep)->travels_narrow = spec.wire == PS_BFLOAT16;
    return PS_OK;
}

PsStatus ps_declare_dense(PsClient *client, const char *name, const int64_t *shape, size_t n_dims,
                          const PsSpec *spec, PsVariable **variablep)
{
    PsError error;
    return api_return(declare(client, name, shape, n_dims, 0, spec, variablep, &error), &error);
}

PsStatus ps_declare_table(PsClient *client, const char *name, size_t width, const PsSpec *spec,
                          PsVariable **variablep)
{
    PsError error;
    if (!width)
        return api_return(error_set(&error, PS_INVALID, "a table's width is 1 to %zu, not 0", MAX_WIDTH),
                          &error);
    return api_return(declare(client, name, NULL, 0, (int64_t)width, spec, variablep, &error), &error);
}

static PsStatus open_variable(PsClient *client, const char *name, PsVariable **variablep, PsError *error)
{
    TRY(client_check(client, error));
    TRY(text_check_name("variable", name, error));
    return look_up(client, name, NULL, NULL, variablep, error);
}

PsStatus ps_open(PsClient *client, const char *name, PsVariable **variablep)
{
    PsError error;
    return api_return(open_variable(client, name, variablep, &error), &error);
}

static PsStatus alter_on(PsVariable *variable, uint32_t first, uint32_t end, const Ps__V1__Alter *request,
                         PsError *error)
{
    PsCall *call = call_new_control(OP_ALTER, first, end, request);
    call->number = variable->number;
    PsStatus status = client_run(variable->client, call, client_deadline(variable->client), error);
    return status == PS_OK || status_is_fatal(status) ? status
                                                      : error_prefix(error, "variable '%s'", variable->name);
}

/* No shard changes before all have passed a trial of the alteration. Shard 0 comes last, since clients take
 * the definition from it. So an alteration that was cut short states undone, and can be repeated. */
static PsStatus alter(PsVariable *variable, const PsAlteration *given, PsError *error)
{
    REQUIRE(variable);
    PsClient *client = variable->client;
    TRY(client_check(client, error));
    PsAlteration alteration = PS_ALTERATION_INIT;
    TRY(public_struct_read(&alteration, given, "PsAlteration", error));
    if (!alteration.optimizer)
        return error_set(error, PS_INVALID,
                         "the alteration changes nothing; name an optimizer, or \"\" for none");
    if (strlen(alteration.optimizer) > MAX_SPEC || !g_utf8_validate(alteration.optimizer, -1, NULL))
        return error_set(error, PS_INVALID, "an optimizer is at most %d bytes of UTF-8", MAX_SPEC);
    Ps__V1__Alter request = PS__V1__ALTER__INIT;
    request.optimized_case = PS__V1__ALTER__OPTIMIZED_OPTIMIZER;
    request.optimizer = (char *)alteration.optimizer;
    request.reduce = (Ps__V1__Reduce)alteration.reduce;
    request.scale = alteration.scale;
    request.on_arrival = alteration.on_arrival;
    request.trial = true;
    TRY(alter_on(variable, 0, client->n_shards, &request, error));
    request.trial = false;
    TRY(alter_on(variable, 1, client->n_shards, &request, error));
    TRY(alter_on(variable, 0, 1, &request, error));
    return look_up(client, variable->name, NULL, NULL, &variable, error);
}

PsStatus ps_alter(PsVariable *variable, const PsAlteration *alteration)
{
    PsError error;
    return api_return(alter(variable, alteration, &error), &error);
}

PsStatus client_reopen(PsClient *client, PsError *error)
{
    for (size_t number = 0; number < client->variables->len; number++) {
        PsVariable *variable = client->variables->pdata[number];
        PsStatus status = variable ? look_up(client, variable->name, NULL, NULL, &variable, error) : PS_OK;
        if (status != PS_OK && status != PS_NOT_FOUND)
            return status;
    }
    return PS_OK;
}

const PsInfo *ps_info(const PsVariable *variable)
{
    return variable ? &variable->description->info : NULL;
}
