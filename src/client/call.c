#include "client/call.h"

#include "common/message.h"

static PsCall *allocate(PsOp op, uint32_t n_legs)
{
    size_t size = sizeof(PsCall) + n_legs * sizeof(PsLeg);
    PsCall *call = g_malloc(size);
    *call = (PsCall){.op = op, .weight = size};
    return call;
}

static void add_leg(PsCall *call, uint32_t shard, uint32_t first, uint32_t end)
{
    call->legs[call->n_legs++] = (PsLeg){call, shard, first, first, end};
}

static PsCall *new_data(PsOp op, PsVariable *variable, uint32_t n_shards, const uint32_t *starts,
                        void *values)
{
    PsCall *call = allocate(op, MIN(n_shards, starts[n_shards]));
    call->variable = variable;
    call->number = variable->number;
    call->values = values;
    for (uint32_t shard = 0; shard < n_shards; shard++)
        if (starts[shard] < starts[shard + 1])
            add_leg(call, shard, starts[shard], starts[shard + 1]);
    return call;
}

PsCall *call_new_dense(PsOp op, PsVariable *variable, uint32_t n_shards, void *values)
{
    return new_data(op, variable, n_shards, variable->starts, values);
}

PsCall *call_new_rows(PsOp op, PsVariable *variable, uint32_t n_shards, PsRowPlan *plan, void *rows)
{
    PsCall *call = new_data(op, variable, n_shards, plan->starts, rows);
    call->plan = plan;
    call->weight += plan->size;
    return call;
}

PsCall *call_new_control(PsOp op, uint32_t first, uint32_t end, const void *message)
{
    PsCall *call = allocate(op, end - first);
    call->message = message ? message_pack(message) : NULL;
    call->weight += message ? g_bytes_get_size(call->message) : 0;
    for (uint32_t shard = first; shard < end; shard++)
        add_leg(call, shard, 0, 1);
    return call;
}

void call_free(PsCall *call)
{
    g_free(call->plan);
    g_clear_pointer(&call->message, g_bytes_unref);
    g_free(call);
}

char *call_describe(const PsCall *call)
{
    const char *name = ops[call->op].name;
    return call->variable ? g_strdup_printf("%s '%s'", name, call->variable->name) : g_strdup(name);
}

uint32_t leg_next_count(const PsLeg *leg)
{
    if (!leg->call->plan)
        return 1;
    size_t row_size = sizeof(int64_t) + leg->call->plan->width * sizeof(float);
    return (uint32_t)MIN(FRAME_TARGET / row_size + 1, leg->end - leg->next);
}

/* The caller's bytes of a block. */
static uint8_t *block_of(const PsCall *call, uint32_t unit, size_t *sizep)
{
    const PsVariable *variable = call->variable;
    size_t offset = variable->blocks[unit] * BLOCK_ELEMENTS;
    *sizep = MIN(BLOCK_ELEMENTS, variable->n_elements - offset) * variable->element_size;
    return (uint8_t *)call->values + offset * variable->element_size;
}

static size_t encode_rows(const PsCall *call, uint32_t first, uint32_t count, uint8_t *payload)
{
    size_t ids_size = count * sizeof(int64_t);
    memcpy(payload, call->plan->ids + first, ids_size);
    if (ops[call->op].reads)
        return ids_size;
    row_plan_gather(call->plan, first, count, call->values, ops[call->op].gradient,
                    (float *)(payload + ids_size));
    return ids_size + count * call->plan->width * sizeof(float);
}

void leg_encode(const PsLeg *leg, uint32_t first, uint32_t count, PsRecord *record, PsFrameWriter *out)
{
    const PsCall *call = leg->call;
    record->op = (uint8_t)call->op;
    record->flags = call->flags | (first > leg->first ? RECORD_CONTINUES : 0);
    record->step = call->step;
    record->variable = call->number;
    record->index = call->plan ? count : ops[call->op].data ? call->variable->blocks[first] : call->index;

    size_t size = 0;
    const void *source = NULL;
    if (call->plan)
        size = encode_rows(call, first, count, frame_payload(out));
    else if (ops[call->op].data && !ops[call->op].reads)
        source = block_of(call, first, &size);
    else if (call->message)
        source = g_bytes_get_data(call->message, &size);
    if (source)
        memcpy(frame_payload(out), source, size);
    record->size = (uint32_t)size;
    frame_add(out, record);
}

static PsStatus check_size(PsReader payload, size_t size, PsError *error)
{
    if (payload.size == size)
        return PS_OK;
    return error_set(error, PS_PROTOCOL, "the answer has %zu bytes where %zu belong", payload.size, size);
}

PsStatus leg_decode(const PsLeg *leg, uint32_t first, uint32_t count, PsReader payload, PsError *error)
{
    const PsCall *call = leg->call;
    size_t size = payload.size;
    if (call->answers) {
        void *bytes = g_malloc(size + 1);
        reader_read(&payload, bytes, size);
        call->answers[leg->shard] = g_bytes_new_take(bytes, size);
    } else if (call->op == OP_GET) {
        uint8_t *block = block_of(call, first, &size);
        TRY(check_size(payload, size, error));
        reader_read(&payload, block, size);
    } else if (call->op == OP_PREFETCH) {
        const PsRowPlan *plan = call->plan;
        TRY(check_size(payload, count * plan->width * sizeof(float), error));
        for (uint32_t entry = first; entry < first + count; entry++) {
            reader_read(&payload, (float *)call->values + plan->position[entry] * plan->width,
                        plan->width * sizeof(float));
            row_plan_repeat(plan, entry, call->values);
        }
    }
    return PS_OK;
}
