#include "server/frontend/frames/data.h"

#include "common/wire/buffer.h"
#include "server/engine/sessions/access.h"

/* The answer is the values, and then perhaps a byte for each id. */
static PsStatus read_values(PsOperation *operation, PsAccess *access, PsError *error)
{
    uint8_t flags = operation->record->flags;
    size_t n_marks = flags & RECORD_FOUND ? access->n_ids : 0, size = FRAME_MAX_PAYLOAD - n_marks;
    g_autoptr(PsBuffer) wide = flags & RECORD_BFLOAT16 ? buffer_take() : NULL;
    uint8_t *marks = operation->answer + size;
    access->float32 = wide != NULL;
    access->zeros = flags & RECORD_ZEROS;
    access->found = n_marks ? marks : NULL;
    TRY(session_read(operation->remote->session, access, wide ?: operation->answer, &size, error));
    if (wide) {
        vector_narrow((uint16_t *)operation->answer, (const float *)wide, size / sizeof(float));
        size /= 2;
    }
    if (n_marks)
        memmove(operation->answer + size, marks, n_marks);
    operation->answer_size = size + n_marks;
    return PS_OK;
}

static PsStatus send_narrow(PsOperation *operation, const PsAccess *access, const void *values, size_t size,
                            PsError *error)
{
    if (!ops[operation->record->op].gradient || size % 2 || 2 * size > FRAME_MAX_PAYLOAD) {
        session_refuse(operation->remote->session, access);
        return error_set(error, PS_PROTOCOL, "these %zu bytes cannot be a gradient in bfloat16", size);
    }
    g_autoptr(PsBuffer) wide = buffer_take();
    vector_widen((float *)wide, values, size / 2);
    return session_send(operation->remote->session, access, (float *)wide, 2 * size, error);
}

/* The payload is the ids, if any, and then the values. */
PsStatus serve_data(PsOperation *operation, const void *unused, PsError *error)
{
    const PsRecord *record = operation->record;
    const PsOpInfo *op = &ops[record->op];
    PsAccess access = {
        .variable = record->variable,
        .step = record->step,
        .rows = op->rows,
        .block = op->rows ? 0 : record->index,
        .ids = (const int64_t *)operation->payload,
        .n_ids = op->rows ? record->index : 0,
        .lane = operation->lane,
        .removes = record->op == OP_DELETE_ROWS,
        .continues = record->flags & RECORD_CONTINUES,
        .finite = record->flags & RECORD_FINITE,
    };
    size_t ids_size = access.n_ids * sizeof(int64_t);
    if (ids_size > record->size)
        return error_set(error, PS_PROTOCOL, "%u bytes cannot hold %u ids", record->size, record->index);

    PsSession *session = operation->remote->session;
    void *values = operation->payload + ids_size;
    size_t size = record->size - ids_size;
    if (op->reads)
        return read_values(operation, &access, error);
    if (record->flags & RECORD_BFLOAT16)
        return send_narrow(operation, &access, values, size, error);
    return op->gradient ? session_send(session, &access, values, size, error)
                        : session_assign(session, &access, values, size, error);
}
