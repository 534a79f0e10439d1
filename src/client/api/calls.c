/* The public functions that make calls, and ps_wait(). */
#include "client/api/checkpoint.h"

/* A call's arguments, of which each kind uses some. */
typedef struct {
    PsOp op;
    PsClient *client;
    PsVariable *variable;
    const void *values;
    size_t count;
    const int64_t *ids;
    const char *settings;
    bool pooled;
    const PsBags *bags;
} PsArguments;

static PsStatus build_dense(const PsArguments *request, PsCall **callp, PsError *error)
{
    PsVariable *variable = request->variable;
    if (request->count && !request->values)
        return error_set(error, PS_INVALID, "a buffer is NULL");
    if (request->count != variable->n_elements)
        return error_set(error, PS_INVALID, "it has %zu elements, not %zu", variable->n_elements,
                         request->count);
    if (request->op == OP_SEND && !variable->trainable)
        return error_set(
            error, PS_INVALID,
            "it has no optimizer, so it takes no gradients; assign to it instead, or open it again if "
            "it has been altered");
    *callp = call_new_dense(request->op, variable, (void *)request->values);
    return PS_OK;
}

/* `bags` is NULL if the call has none. */
static PsStatus build_rows(const PsArguments *request, const int64_t *ids, size_t n_ids, const PsBags *bags,
                           const PsCallOptions *options, PsCall **callp, PsError *error)
{
    PsVariable *table = request->variable;
    bool reads = request->op == OP_PREFETCH,
         needs_values = request->op != OP_DELETE_ROWS && (bags ? bags->n_bags : n_ids);
    if ((n_ids && !ids) || (needs_values && !request->values))
        return error_set(error, PS_INVALID, "a buffer is NULL");
    g_autofree PsRowPlan *plan = NULL;
    PsBagPlan *bag_plan = NULL;
    TRY(row_plan_new(ids, n_ids, table->width, table->n_shards, &plan, error));
    if (bags)
        TRY(bag_plan_new(bags, plan, plan->starts[table->n_shards], reads, &bag_plan, error));
    PsCall *call = *callp =
        call_new_rows(request->op, table, g_steal_pointer(&plan), (void *)request->values);
    call->bags = bag_plan;
    call->weight += bag_plan ? bag_plan->size : 0;
    call->found = reads ? options->found : NULL;
    call->flags |= (call->found ? RECORD_FOUND : 0) | (reads && options->zeros ? RECORD_ZEROS : 0);
    return PS_OK;
}

static PsStatus build_data(const PsArguments *request, const PsCallOptions *options, PsCall **callp,
                           PsError *error)
{
    PsVariable *variable = request->variable;
    bool rows = ops[request->op].rows;
    if (rows != (variable->width > 0))
        return definition_check_kind(&variable->description->definition, rows, error);
    if (!rows)
        return build_dense(request, callp, error);
    if (!request->pooled)
        return build_rows(request, request->ids, request->count, NULL, options, callp, error);
    PsBags bags = PS_BAGS_INIT;
    if (!request->bags)
        return error_set(error, PS_INVALID, "the bags are NULL");
    TRY(config_read_struct(&bags, request->bags, "PsBags", error));
    return build_rows(request, bags.ids, bags.n_ids, &bags, options, callp, error);
}

static PsStatus build_tune(const PsArguments *request, PsCall **callp, PsError *error)
{
    if (!request->settings || strlen(request->settings) > MAX_SPEC ||
        !g_utf8_validate(request->settings, -1, NULL))
        return error_set(error, PS_INVALID, "the settings are at most %d bytes of UTF-8", MAX_SPEC);
    Ps__V1__Tune message = PS__V1__TUNE__INIT;
    message.settings = (char *)request->settings;
    *callp = call_new_control(OP_TUNE, 0, request->client->n_shards, &message);
    (*callp)->variable = request->variable;
    (*callp)->number = request->variable->number;
    return PS_OK;
}

static PsStatus build_step(const PsArguments *request, const PsCallOptions *options, PsCall **callp,
                           PsError *error)
{
    TRY(rules_check_step(options->weight, options->state_size, error));
    if (options->state_size && !options->state)
        return error_set(error, PS_INVALID, "the state is NULL");
    Ps__V1__Step message = PS__V1__STEP__INIT;
    message.weighted_case = PS__V1__STEP__WEIGHTED_WEIGHT;
    message.weight = options->weight;
    if (options->state) {
        message.stateful_case = PS__V1__STEP__STATEFUL_STATE;
        message.state = (ProtobufCBinaryData){options->state_size, (uint8_t *)options->state};
    }
    *callp = call_new_control(OP_STEP, 0, request->client->n_shards, &message);
    (*callp)->flags = options->skip ? RECORD_SKIP : 0;
    return PS_OK;
}

static PsStatus build(const PsArguments *request, PsCallOptions *options, const PsCallOptions *given,
                      PsCall **callp, PsError *error)
{
    TRY(client_read_options(options, given, error));
    if (request->op == OP_TUNE)
        return build_tune(request, callp, error);
    if (request->variable)
        return build_data(request, options, callp, error);
    if (request->op == OP_STEP)
        return build_step(request, options, callp, error);
    *callp = call_new_control(request->op, 0, request->client->n_shards, NULL);
    return PS_OK;
}

static PsStatus make(PsArguments *request, const PsCallOptions *given, PsError *error)
{
    PsVariable *variable = request->variable;
    if (ops[request->op].on_variable) {
        REQUIRE(variable);
        request->client = variable->client;
    }
    PsClient *client = request->client;
    REQUIRE(client);
    TRY(client_check(client, error));

    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    PsCall *call = NULL;
    PsStatus status = build(request, &options, given, &call, error);
    if (status == PS_OK)
        status = client_submit(client, call, &options, error);
    else if (variable)
        error_prefix(error, "%s '%s'", ops[request->op].name, variable->name);
    if (status != PS_OK)
        client_refuse(client, ops[request->op].gradient ? variable : NULL, error);
    return status;
}

static PsStatus make_call(PsArguments request, const PsCallOptions *options)
{
    PsError error;
    return api_return(make(&request, options, &error), &error);
}

PsStatus ps_get(PsVariable *variable, void *values, size_t count, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_GET, NULL, variable, values, count}, options);
}

PsStatus ps_send(PsVariable *variable, const float *gradient, size_t count, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_SEND, NULL, variable, gradient, count}, options);
}

PsStatus ps_assign(PsVariable *variable, const void *values, size_t count, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_ASSIGN, NULL, variable, values, count}, options);
}

PsStatus ps_prefetch(PsVariable *table, const int64_t *ids, size_t n_ids, float *rows,
                     const PsCallOptions *options)
{
    return make_call((PsArguments){OP_PREFETCH, NULL, table, rows, n_ids, ids}, options);
}

PsStatus ps_send_rows(PsVariable *table, const int64_t *ids, size_t n_ids, const float *gradients,
                      const PsCallOptions *options)
{
    return make_call((PsArguments){OP_SEND_ROWS, NULL, table, gradients, n_ids, ids}, options);
}

PsStatus ps_assign_rows(PsVariable *table, const int64_t *ids, size_t n_ids, const float *rows,
                        const PsCallOptions *options)
{
    return make_call((PsArguments){OP_ASSIGN_ROWS, NULL, table, rows, n_ids, ids}, options);
}

PsStatus ps_delete_rows(PsVariable *table, const int64_t *ids, size_t n_ids, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_DELETE_ROWS, NULL, table, NULL, n_ids, ids}, options);
}

PsStatus ps_prefetch_bags(PsVariable *table, const PsBags *bags, float *pooled, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_PREFETCH, NULL, table, pooled, .pooled = true, .bags = bags}, options);
}

PsStatus ps_send_bags(PsVariable *table, const PsBags *bags, const float *gradients,
                      const PsCallOptions *options)
{
    return make_call((PsArguments){OP_SEND_ROWS, NULL, table, gradients, .pooled = true, .bags = bags},
                     options);
}

PsStatus ps_tune(PsVariable *variable, const char *settings, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_TUNE, NULL, variable, .settings = settings}, options);
}

PsStatus ps_step(PsClient *client, const PsCallOptions *options)
{
    PsStatus status = make_call((PsArguments){OP_STEP, client}, options);
    if (status == PS_OK)
        checkpoint_if_due(client);
    return status;
}

PsStatus ps_barrier(PsClient *client, const PsCallOptions *options)
{
    return make_call((PsArguments){OP_BARRIER, client}, options);
}

PsStatus ps_wait(PsClient *client)
{
    PsError error;
    PsStatus status = client_check_may_wait(client, "ps_wait", &error);
    return api_return(status == PS_OK ? client_wait(client, false, &error) : status, &error);
}
