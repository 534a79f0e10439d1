#include "server/frontend/paddle/tensors.h"

#include "common/base/vector.h"
#include "common/wire/row_plan.h"

#define IDS_AT_ONCE 1024
#define SERIALIZED_TAG (8 << 3 | PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)

static const struct {
    PsDtype ours;
    Sendrecv__VariableMessage__Type theirs;
} paddle_dtypes[] = {
    {PS_FLOAT32, SENDRECV__VARIABLE_MESSAGE__TYPE__FP32},
    {PS_FLOAT64, SENDRECV__VARIABLE_MESSAGE__TYPE__FP64},
    {PS_FLOAT16, SENDRECV__VARIABLE_MESSAGE__TYPE__FP16},
    {PS_INT64, SENDRECV__VARIABLE_MESSAGE__TYPE__INT64},
    {PS_INT32, SENDRECV__VARIABLE_MESSAGE__TYPE__INT32},
    {PS_INT16, SENDRECV__VARIABLE_MESSAGE__TYPE__INT16},
    {PS_INT8, SENDRECV__VARIABLE_MESSAGE__TYPE__INT8},
    {PS_UINT8, SENDRECV__VARIABLE_MESSAGE__TYPE__UINT8},
    {PS_BOOL, SENDRECV__VARIABLE_MESSAGE__TYPE__BOOL},
};

static PsStatus mismatch(const PsDefinition *definition, const char *what, PsError *error)
{
    g_autofree char *description = definition_describe(definition);
    return error_set(error, PS_INVALID, "%s does not fit its variable (%s)", what, description);
}

/* The rows of a dense variable lie along its first dim. */
static PsStatus check_rows(const PsDefinition *definition, const PsPaddleRequest *request, size_t *widthp,
                           PsError *error)
{
    *widthp = definition->width;
    if (definition->width)
        return PS_OK;
    if (definition->dtype != PS_FLOAT32 || !definition->n_dims || !definition->n_elements)
        return mismatch(definition, "a call on rows", error);
    *widthp = definition->n_elements / (size_t)definition->shape[0];
    for (size_t i = 0; i < request->n_ids; i++)
        if (request->ids[i] < 0 || request->ids[i] >= definition->shape[0])
            return error_set(error, PS_INVALID, "id %" PRId64 " is outside the variable's %" PRId64 " rows",
                             request->ids[i], definition->shape[0]);
    return PS_OK;
}

PsStatus paddle_check_gradient(const PsPaddleRequest *request, const PsPart *part, PsError *error)
{
    const PsDefinition *definition = &part->definition;
    if (!*definition->optimizer)
        return error_set(error, PS_INVALID, "its variable has no optimizer, so it takes no gradients");
    size_t width = 0;
    if (request->sparse)
        TRY(check_rows(definition, request, &width, error));
    if (request->sparse ? request->n_values == request->n_ids * width
                        : !part_is_table(part) && request->n_values == definition->n_elements)
        return PS_OK;
    g_autofree char *what =
        request->sparse
            ? g_strdup_printf("a gradient of %zu elements in %zu rows", request->n_values, request->n_ids)
            : g_strdup_printf("a dense gradient of %zu elements", request->n_values);
    return mismatch(definition, what, error);
}

static PsStatus send_blocks(PsSession *session, PsAccess access, const PsPart *part, float *values,
                            PsError *error)
{
    g_autoptr(GArray) blocks = part_list_blocks(part);
    return session_send_blocks(session, &access, blocks, values, error);
}

/* The rows that were not selected have a gradient of zero, so momentum moves them as it does in Paddle. */
static PsStatus send_scattered(PsSession *session, PsAccess access, const PsPart *part,
                               const PsPaddleRequest *request, PsError *error)
{
    const PsDefinition *definition = &part->definition;
    size_t width = definition->n_elements / (size_t)definition->shape[0];
    g_autofree float *values = g_try_new0(float, definition->n_elements);
    if (!values)
        return error_no_memory(error, definition->n_elements * sizeof(float));
    for (size_t i = 0; i < request->n_ids; i++)
        vector_add(values + (size_t)request->ids[i] * width, request->values + i * width, 1, width);
    return send_blocks(session, access, part, values, error);
}

static PsStatus send_rows(PsSession *session, PsAccess access, size_t width, const PsPaddleRequest *request,
                          PsError *error)
{
    g_autofree PsRowPlan *plan = NULL;
    TRY(row_plan_new(request->ids, request->n_ids, width, 1, &plan, error));
    access.rows = true;
    access.ids = plan->ids;
    access.n_ids = plan->starts[1];
    size_t size = access.n_ids * width * sizeof(float);
    g_autofree float *rows = g_try_malloc(size + 1);
    if (!rows)
        return error_no_memory(error, size);
    row_plan_gather(plan, 0, plan->starts[1], request->values, true, rows);
    return session_send(session, &access, rows, size, error);
}

PsStatus paddle_send_gradient(PsSession *session, PsAccess access, const PsPart *part,
                              const PsPaddleRequest *request, PsError *error)
{
    if (part_is_table(part))
        return send_rows(session, access, part->definition.width, request, error);
    return request->sparse ? send_scattered(session, access, part, request, error)
                           : send_blocks(session, access, part, request->values, error);
}

void paddle_append_field(GByteArray *bytes, uint8_t tag, uint64_t number)
{
    g_byte_array_append(bytes, &tag, 1);
    for (; number >= 0x80; number >>= 7)
        g_byte_array_append(bytes, &(uint8_t){(uint8_t)(number | 0x80)}, 1);
    g_byte_array_append(bytes, &(uint8_t){(uint8_t)number}, 1);
}

/* Packs the message, and after it a field 8 whose aligned room the caller fills. Paddle's parser needs that
 * field after the others, and keeps its old values if it is missing, as an empty one would be from
 * protobuf-c. */
static PsStatus begin_reply(const Sendrecv__VariableMessage *message, size_t size, size_t max_reply,
                            GBytes **replyp, uint8_t **roomp, PsError *error)
{
    if (size > max_reply)
        return error_set(error, PS_EXHAUSTED, "a reply of %s is more than the %s of --max-message",
                         text_of_size(size).text, text_of_size(max_reply).text);
    g_autoptr(GByteArray) head = g_byte_array_new();
    g_byte_array_set_size(head, (guint)protobuf_c_message_get_packed_size(&message->base));
    protobuf_c_message_pack(&message->base, head->data);
    paddle_append_field(head, SERIALIZED_TAG, size);
    size_t padding = (16 - head->len % 16) % 16;
    uint8_t *memory = g_try_malloc(padding + head->len + size);
    if (!memory)
        return error_no_memory(error, size);
    memcpy(memory + padding, head->data, head->len);
    *roomp = memory + padding + head->len;
    *replyp = g_bytes_new_with_free_func(memory + padding, head->len + size, g_free, memory);
    return PS_OK;
}

static PsStatus read_block(PsSession *observer, const PsDefinition *definition, size_t block, void *values,
                           PsError *error)
{
    size_t size = definition_block_size(definition, (uint32_t)block);
    return session_read(observer, &(PsAccess){.block = (uint32_t)block}, values, &size, error);
}

/* A table has no height, so it is a tensor only if its ids count up from 0, as an import leaves them. */
static PsStatus read_table(PsSession *observer, PsPart *part, const PsPaddleRequest *request,
                           size_t max_reply, GBytes **replyp, PsError *error)
{
    PsPartInfo info;
    part_describe(part, &info);
    size_t height = info.stats.rows, width = part->definition.width;
    Sendrecv__VariableMessage message = SENDRECV__VARIABLE_MESSAGE__INIT;
    message.varname = (char *)request->reply_name;
    message.data_type = SENDRECV__VARIABLE_MESSAGE__TYPE__FP32;
    message.dims = (int64_t[]){(int64_t)height, (int64_t)width};
    message.n_dims = 2;
    uint8_t *room = NULL;
    TRY(begin_reply(&message, height * width * sizeof(float), max_reply, replyp, &room, error));
    bool whole = height > 0;
    for (size_t first = 0; whole && first < height; first += IDS_AT_ONCE) {
        int64_t ids[IDS_AT_ONCE];
        uint8_t found[IDS_AT_ONCE];
        PsAccess access = {
            .rows = true, .ids = ids, .n_ids = MIN(IDS_AT_ONCE, height - first), .found = found};
        for (size_t i = 0; i < access.n_ids; i++)
            ids[i] = (int64_t)(first + i);
        size_t size = access.n_ids * width * sizeof(float);
        TRY(session_read(observer, &access, room + first * width * sizeof(float), &size, error));
        whole = !memchr(found, 0, access.n_ids);
    }
    return whole ? PS_OK
                 : error_set(error, PS_INVALID,
                             "a table is read whole only if its ids count up from 0; import its rows, or "
                             "declare the variable with a shape");
}

PsStatus paddle_read_whole(PsSession *observer, PsPart *part, const PsPaddleRequest *request,
                           size_t max_reply, GBytes **replyp, PsError *error)
{
    const PsDefinition *definition = &part->definition;
    if (part_is_table(part))
        return read_table(observer, part, request, max_reply, replyp, error);
    size_t known = 0;
    while (known < G_N_ELEMENTS(paddle_dtypes) && paddle_dtypes[known].ours != definition->dtype)
        known++;
    if (known == G_N_ELEMENTS(paddle_dtypes))
        return error_set(error, PS_INVALID, "Paddle has no dtype %s", dtypes[definition->dtype].name);

    Sendrecv__VariableMessage message = SENDRECV__VARIABLE_MESSAGE__INIT;
    message.varname = (char *)request->reply_name;
    message.data_type = paddle_dtypes[known].theirs;
    message.dims =
        definition->n_dims ? (int64_t *)definition->shape : &(int64_t){1}; /* Paddle has no scalars */
    message.n_dims = MAX(definition->n_dims, 1);
    size_t element_size = dtypes[definition->dtype].size;
    uint8_t *room = NULL;
    TRY(begin_reply(&message, definition->n_elements * element_size, max_reply, replyp, &room, error));
    for (size_t block = 0; block < definition_n_blocks(definition); block++)
        TRY(read_block(observer, definition, block, room + block * BLOCK_ELEMENTS * element_size, error));
    return PS_OK;
}

/* Paddle sorts these ids, so each block is read once. */
static PsStatus gather_rows(PsSession *observer, const PsDefinition *definition,
                            const PsPaddleRequest *request, size_t width, float *rows, PsError *error)
{
    g_autofree float *block = g_new(float, BLOCK_ELEMENTS);
    size_t held = SIZE_MAX;
    for (size_t i = 0; i < request->n_ids; i++) {
        for (size_t at = (size_t)request->ids[i] * width, end = at + width, n = 0; at < end; at += n) {
            if (held != at / BLOCK_ELEMENTS)
                TRY(read_block(observer, definition, held = at / BLOCK_ELEMENTS, block, error));
            n = MIN(end - at, BLOCK_ELEMENTS - at % BLOCK_ELEMENTS);
            rows = mempcpy(rows, block + at % BLOCK_ELEMENTS, n * sizeof(float));
        }
    }
    return PS_OK;
}

PsStatus paddle_read_rows(PsSession *observer, const PsPart *part, const PsPaddleRequest *request,
                          size_t max_reply, GBytes **replyp, PsError *error)
{
    size_t width = 0, size = 0;
    TRY(check_rows(&part->definition, request, &width, error));
    if (!g_size_checked_mul(&size, request->n_ids, width * sizeof(float)))
        size = SIZE_MAX;

    Sendrecv__VariableMessage message = SENDRECV__VARIABLE_MESSAGE__INIT;
    message.varname = (char *)request->reply_name;
    message.data_type = SENDRECV__VARIABLE_MESSAGE__TYPE__FP32;
    message.dims = (int64_t[]){(int64_t)request->n_ids, (int64_t)width};
    message.n_dims = 2;
    message.lod_level = request->message->lod_level;
    message.lod = request->message->lod;
    message.n_lod = request->message->n_lod;
    uint8_t *room = NULL;
    TRY(begin_reply(&message, size, max_reply, replyp, &room, error));
    if (!part_is_table(part))
        return gather_rows(observer, &part->definition, request, width, (float *)room, error);
    PsAccess access = {.rows = true, .ids = request->ids, .n_ids = request->n_ids};
    return session_read(observer, &access, room, &size, error);
}
