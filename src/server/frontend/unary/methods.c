#include "server/frontend/unary/methods.h"

#include "common/wire/row_plan.h"
#include "server/engine/sessions/access.h"
#include "server/engine/sessions/steps.h"
#include "server/engine/sessions/variables.h"
#include "server/frontend/checkpoint_request.h"
#include "server/frontend/report.h"
#include "server/frontend/unary/reads.h"
#include "server/frontend/unary/request.h"

static PsStatus serve_declare(PsUnary *unary, PsError *error)
{
    PsDefinition definition;
    TRY(message_to_definition(((Ps__V1__DeclareRequest *)unary->request)->definition, &definition, error));
    PsFound found;
    PsStatus status = session_declare(unary->client->session, 0, &definition, false, 0, &found, error);
    if (status != PS_OK)
        return status == PS_PENDING ? status : error_prefix(error, "variable '%s'", definition.name);

    PsVariableReport report;
    g_autoptr(GArray) blocks = request_list_blocks(found.part, NULL, 0);
    Ps__V1__DeclareReply reply = PS__V1__DECLARE_REPLY__INIT;
    reply.variable = report_variable(&report, found.part);
    reply.created = found.created;
    g_autofree char *warning = part_review_declaration(found.part, &definition);
    reply.warning = warning ?: reply.warning;
    reply.blocks = (uint32_t *)blocks->data;
    reply.n_blocks = blocks->len;
    unary->reply = message_pack(&reply);
    return PS_OK;
}

/* `*checkedp` says that the request made sense, so that any refusal is the engine's. */
static PsStatus write_blocks(PsUnary *unary, PsAccess access, const PsPart *part, bool *checkedp,
                             PsError *error)
{
    const Ps__V1__SendRequest *request = unary->request;
    g_autoptr(GArray) blocks = request_list_blocks(part, request->blocks, request->n_blocks);
    size_t total = 0;
    TRY(request_measure_blocks(part, blocks, &total, error));
    TRY(check_value_size(request->values.len, total, error));
    if (!request->assign) {
        *checkedp = true;
        return session_send_blocks(unary->client->session, &access, blocks, (float *)request->values.data,
                                   error);
    }
    for (size_t i = 0, offset = 0; !unary->progress && i < blocks->len; i++) {
        uint32_t block = g_array_index(blocks, uint32_t, i);
        TRY(session_check_block(part, block, (const float *)(request->values.data + offset), error));
        offset += definition_block_size(&part->definition, block);
    }
    for (size_t i = 0, offset = 0, size = 0; i < blocks->len; i++, offset += size) {
        access.block = g_array_index(blocks, uint32_t, i);
        size = definition_block_size(&part->definition, access.block);
        if (i == unary->progress) {
            TRY(session_assign(unary->client->session, &access, request->values.data + offset, size, error));
            unary->progress++;
        }
    }
    return PS_OK;
}

static PsStatus write_rows(PsUnary *unary, PsAccess access, const PsPart *part, bool *checkedp,
                           PsError *error)
{
    const Ps__V1__SendRequest *request = unary->request;
    size_t row_size = part->definition.width * sizeof(float);
    TRY(request_check_rows(part, request->ids, request->n_ids, error));
    TRY(check_value_size(request->values.len, request->n_ids * row_size, error));
    g_autofree PsRowPlan *plan = NULL;
    TRY(row_plan_new(request->ids, request->n_ids, part->definition.width, 1, &plan, error));
    g_autofree float *rows = g_try_malloc(request->values.len + 1);
    if (!rows)
        return error_no_memory(error, request->values.len);
    *checkedp = true;
    row_plan_gather(plan, 0, plan->starts[1], (const float *)request->values.data, !request->assign, rows);
    access.rows = true;
    access.ids = plan->ids;
    access.n_ids = plan->starts[1];
    if (request->assign)
        return session_assign(unary->client->session, &access, rows, access.n_ids * row_size, error);
    return session_send(unary->client->session, &access, rows, access.n_ids * row_size, error);
}

static PsStatus remove_rows(PsUnary *unary, PsAccess access, const PsPart *part, PsError *error)
{
    const Ps__V1__SendRequest *request = unary->request;
    TRY(request_check_rows(part, request->ids, request->n_ids, error));
    access.rows = access.removes = true;
    access.ids = request->ids;
    access.n_ids = request->n_ids;
    return session_assign(unary->client->session, &access, NULL, request->values.len, error);
}

static PsStatus serve_send(PsUnary *unary, PsError *error)
{
    const Ps__V1__SendRequest *request = unary->request;
    PsAccess access;
    PsPart *part = NULL;
    bool checked = false;
    PsStatus status = request_open(unary, request->name, &access, &part, error);
    if (request->remove)
        return status ?: remove_rows(unary, access, part, error);
    if (status == PS_OK && (request->n_ids || (part_is_table(part) && !request->values.len)))
        status = write_rows(unary, access, part, &checked, error);
    else if (status == PS_OK)
        status = write_blocks(unary, access, part, &checked, error);
    if (status != PS_OK && status != PS_PENDING && !checked && !request->assign)
        session_refuse(unary->client->session, &access);
    return status;
}

static PsStatus serve_barrier(PsUnary *unary, PsError *error)
{
    const Ps__V1__BarrierRequest *request = unary->request;
    PsSession *session = unary->client->session;
    if (request->kind == PS__V1__BARRIER_REQUEST__KIND__KIND_PLAIN) {
        unary->progress = unary->progress ?: (size_t)session_barriers(session) + 1;
        return session_barrier(session, (int64_t)unary->progress, error);
    }
    if (request->kind == PS__V1__BARRIER_REQUEST__KIND__KIND_STEP) {
        g_autoptr(GBytes) state = message_step_state(request->step);
        PsStep step = {session_steps(session), request->skip, message_step_weight(request->step), state};
        return session_step(session, &step, error);
    }
    if (request->kind != PS__V1__BARRIER_REQUEST__KIND__KIND_COMPLETE)
        return error_set(error, PS_INVALID, "unknown kind of barrier %d", (int)request->kind);
    unary->forgets_client = true;
    return session_complete(session, error);
}

static PsStatus serve_checkpoint(PsUnary *unary, PsError *error)
{
    Ps__V1__CheckpointRequest *request = unary->request;
    request->ticket = request->ticket ?: random_identity();
    return checkpoint_request_serve(unary->clients->checkpoints, unary->client->session, unary->role, 0,
                                    request, &unary->reply, error);
}

static PsStatus serve_status(PsUnary *unary, PsError *error)
{
    unary->reply = report_status(unary->clients, ((Ps__V1__StatusRequest *)unary->request)->job);
    return PS_OK;
}

const PsUnaryMethod unary_methods[] = {
    {"Declare", OP_DECLARE, ROLE_TRAIN, &ps__v1__declare_request__descriptor, serve_declare, true},
    {"Send", OP_SEND, ROLE_TRAIN, &ps__v1__send_request__descriptor, serve_send},
    {"Get", OP_GET, ROLE_READ, &ps__v1__get_request__descriptor, serve_get},
    {"Prefetch", OP_PREFETCH, ROLE_READ, &ps__v1__prefetch_request__descriptor, serve_prefetch},
    {"PrefetchMany", OP_PREFETCH, ROLE_READ, &ps__v1__prefetch_many_request__descriptor, serve_prefetch_many},
    {"Barrier", OP_BARRIER, ROLE_TRAIN, &ps__v1__barrier_request__descriptor, serve_barrier},
    {"Checkpoint", OP_CHECKPOINT, ROLE_READ, &ps__v1__checkpoint_request__descriptor, serve_checkpoint,
     .unattached = true},
    {"Status", OP_STATUS, ROLE_READ, &ps__v1__status_request__descriptor, serve_status, .unattached = true},
    {NULL},
};
