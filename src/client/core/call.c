#include "client/core/call.h"

#include "common/base/vector.h"
#include "common/wire/buffer.h"
#include "common/wire/mail.h"
#include "common/wire/message.h"

static PsCall *allocate(PsOp op, uint32_t n_legs)
{
    size_t size = sizeof(PsCall) + n_legs * sizeof(PsLeg);
    PsCall *call = g_malloc(size);
    *call = (PsCall){.op = op, .queued_size = size};
    return call;
}

static void add_leg(PsCall *call, uint32_t link, uint32_t first, uint32_t end)
{
    if (first < end)
        call->legs[call->n_legs++] =
            (PsLeg){.call = call, .link = link, .first = first, .next = first, .end = end};
}

static PsCall *new_data(PsOp op, PsVariable *variable, uint32_t n_legs, void *values)
{
    PsCall *call = allocate(op, n_legs);
    call->variable = variable;
    call->number = variable->number;
    call->values = values;
    call->flags = variable->travels_narrow && (ops[op].reads || ops[op].gradient) ? RECORD_BFLOAT16 : 0;
    return call;
}

PsCall *call_new_dense(PsOp op, PsVariable *variable, void *values)
{
    const uint32_t *start = variable->starts;
    uint32_t n_links = variable->n_shards * variable->n_lanes;
    PsCall *call = new_data(op, variable, MIN(n_links, start[n_links]), values);
    for (uint32_t shard = 0; shard < variable->n_shards; shard++)
        for (uint32_t link = shard; link < n_links; link += variable->n_shards, start++)
            add_leg(call, link, start[0], start[1]);
    return call;
}

PsCall *call_new_rows(PsOp op, PsVariable *variable, PsRowPlan *plan, void *rows)
{
    uint32_t n_shards = variable->n_shards, lane = variable->number % variable->n_lanes;
    PsCall *call = new_data(op, variable, MIN(n_shards, plan->starts[n_shards]), rows);
    for (uint32_t shard = 0; shard < n_shards; shard++)
        add_leg(call, lane * n_shards + shard, plan->starts[shard], plan->starts[shard + 1]);
    call->plan = plan;
    call->queued_size += plan->size;
    return call;
}

PsCall *call_new_control(PsOp op, uint32_t first, uint32_t end, const void *message)
{
    PsCall *call = allocate(op, end - first);
    call->message = message ? message_pack(message) : NULL;
    call->queued_size += message ? g_bytes_get_size(call->message) : 0;
    for (uint32_t shard = first; shard < end; shard++)
        add_leg(call, shard, 0, 1);
    return call;
}

PsCall *call_new_blocks(PsOp op, uint32_t shard, PsReader body, void *values)
{
    PsCall *call = allocate(op, 1);
    call->body = body;
    call->values = values;
    add_leg(call, shard, 0, body_n_blocks(body.size));
    return call;
}

void call_deliver(const PsCall *call)
{
    if (call->bags && call->op == OP_PREFETCH)
        bag_plan_pool(call->bags, call->plan->width, call->values);
}

void call_free(PsCall *call)
{
    if (call->plan && call->op == OP_PREFETCH)
        variable_keep_plan(call->variable, g_steal_pointer(&call->plan));
    g_clear_pointer(&call->plan, g_free);
    g_clear_pointer(&call->bags, g_free);
    g_clear_pointer(&call->message, g_bytes_unref);
    g_clear_pointer(&call->answer, g_bytes_unref);
    g_free(call);
}

char *call_describe(const PsCall *call)
{
    const char *name = call->what ?: ops[call->op].name;
    return call->variable ? g_strdup_printf("%s '%s'", name, call->variable->name) : g_strdup(name);
}

uint32_t call_units_per_operation(const PsCall *call)
{
    if (!call->plan)
        return 1;
    size_t row_size = sizeof(int64_t) + (call->op == OP_DELETE_ROWS ? 0 : call->plan->width * sizeof(float));
    return (uint32_t)(ROWS_TARGET / row_size + 1);
}

bool call_can_apply_in_part(const PsCall *call)
{
    if (!ops[call->op].data || ops[call->op].reads)
        return false;
    const PsLeg *leg = call->legs;
    return call->n_legs > 1 || call_units_per_operation(call) < leg->end - leg->first;
}

uint32_t leg_next_count(const PsLeg *leg)
{
    return MIN(call_units_per_operation(leg->call), leg->end - leg->next);
}

/* The caller's bytes of a block. */
static uint8_t *block_of(const PsCall *call, uint32_t unit, size_t *sizep)
{
    const PsVariable *variable = call->variable;
    size_t offset = variable->blocks[unit] * BLOCK_ELEMENTS;
    *sizep = MIN(BLOCK_ELEMENTS, variable->n_elements - offset) * variable->element_size;
    return (uint8_t *)call->values + offset * variable->element_size;
}

/* Puts values on the wire, and returns their size there. */
static size_t encode_values(const PsCall *call, const void *values, size_t size, uint8_t *payload)
{
    if (!(call->flags & RECORD_BFLOAT16)) {
        copy_values(payload, values, size);
        return size;
    }
    vector_narrow((uint16_t *)payload, values, size / sizeof(float));
    return size / 2;
}

static size_t encode_rows(const PsCall *call, uint32_t first, uint32_t count, uint8_t *payload)
{
    size_t ids_size = count * sizeof(int64_t), size = count * call->plan->width * sizeof(float);
    copy_values(payload, call->plan->ids + first, ids_size);
    if (ops[call->op].reads || call->op == OP_DELETE_ROWS)
        return ids_size;
    g_autoptr(PsBuffer) wide = call->flags & RECORD_BFLOAT16 ? buffer_take() : NULL;
    float *rows = (float *)(wide ?: payload + ids_size);
    if (call->bags)
        bag_plan_spread(call->bags, call->plan, first, count, call->values, rows);
    else
        row_plan_gather(call->plan, first, count, call->values, ops[call->op].gradient, rows);
    return ids_size + (wide ? encode_values(call, wide, size, payload + ids_size) : size);
}

static size_t encode_body(PsReader body, uint32_t block, uint8_t *payload)
{
    size_t size = body_block_size(body.size, block);
    reader_read(&body, NULL, block * BODY_BLOCK);
    reader_read(&body, payload, size);
    return size;
}

void leg_encode(const PsLeg *leg, uint32_t first, uint32_t count, PsRecord *record, PsFrameWriter *out)
{
    const PsCall *call = leg->call;
    record->op = (uint8_t)call->op;
    record->flags = call->flags | (first > leg->first ? RECORD_CONTINUES : 0);
    record->step = call->step;
    record->variable = call->number;
    record->index = call->plan           ? count
                    : ops[call->op].data ? call->variable->blocks[first]
                                         : call->index + first;

    size_t size = 0;
    const void *source = NULL;
    if (call->plan)
        size = encode_rows(call, first, count, frame_payload(out));
    else if (ops[call->op].data && !ops[call->op].reads)
        source = block_of(call, first, &size);
    else if (call->op == OP_POST_BLOCK)
        size = encode_body(call->body, first, frame_payload(out));
    else if (call->message)
        source = g_bytes_get_data(call->message, &size);
    if (source)
        size = encode_values(call, source, size, frame_payload(out));
    record->size = (uint32_t)size;
    frame_add(out, record);
}

/* Fails unless the payload has values that take `size` bytes in the caller's memory. */
static PsStatus check_size(const PsCall *call, PsReader payload, size_t size, PsError *error)
{
    size /= call->flags & RECORD_BFLOAT16 ? 2 : 1;
    if (payload.size == size)
        return PS_OK;
    return error_set(error, PS_PROTOCOL, "the answer has %zu bytes where %zu belong", payload.size, size);
}

static void decode_values(const PsCall *call, PsReader *payload, void *values, size_t size)
{
    if (!(call->flags & RECORD_BFLOAT16)) {
        reader_read(payload, values, size);
        return;
    }
    uint16_t narrow[2048];
    for (size_t done = 0, count = 0; done < size / sizeof(float); done += count) {
        count = MIN(G_N_ELEMENTS(narrow), size / sizeof(float) - done);
        reader_read(payload, narrow, count * sizeof *narrow);
        vector_widen((float *)values + done, narrow, count);
    }
}

static PsStatus decode_rows(const PsCall *call, uint32_t first, uint32_t count, PsReader payload,
                            PsError *error)
{
    const PsRowPlan *plan = call->plan;
    size_t width = plan->width;
    PsReader rows = reader_take(&payload, payload.size - MIN(payload.size, call->found ? count : 0));
    TRY(check_size(call, rows, count * width * sizeof(float), error));
    if (call->bags)
        decode_values(call, &rows, call->bags->rows + first * width, count * width * sizeof(float));
    for (uint32_t entry = first; !call->bags && entry < first + count; entry++) {
        decode_values(call, &rows, (float *)call->values + plan->position[entry] * width,
                      width * sizeof(float));
        row_plan_repeat(plan, entry, call->values);
    }
    for (uint32_t entry = first; call->found && entry < first + count; entry++) {
        uint8_t mark = 0;
        reader_read(&payload, &mark, 1);
        ROW_PLAN_EACH (position, plan, entry)
            call->found[position] = mark;
    }
    return PS_OK;
}

PsStatus leg_decode(const PsLeg *leg, uint32_t first, uint32_t count, PsReader payload, PsError *error)
{
    PsCall *call = leg->call;
    size_t size = payload.size;
    if (call->op == OP_TAKE_BLOCK) {
        TRY(check_size(call, payload, body_block_size(call->body.size, first), error));
        reader_read(&payload, (uint8_t *)call->values + first * BODY_BLOCK, size);
    } else if (call->answers || (call->listener && size && !call->answer)) {
        void *bytes = g_malloc(size + 1);
        reader_read(&payload, bytes, size);
        *(call->answers ? &call->answers[leg->link] : &call->answer) = g_bytes_new_take(bytes, size);
    } else if (call->op == OP_GET) {
        uint8_t *block = block_of(call, first, &size);
        TRY(check_size(call, payload, size, error));
        decode_values(call, &payload, block, size);
    } else if (call->op == OP_PREFETCH) {
        return decode_rows(call, first, count, payload, error);
    }
    return PS_OK;
}
