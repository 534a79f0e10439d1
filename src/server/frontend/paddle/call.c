#include "server/frontend/paddle/call.h"

#include "common/base/vector.h"
#include "common/wire/frame.h"
#include "server/checkpoint/operations.h"
#include "server/engine/sessions/joining.h"
#include "server/engine/sessions/variables.h"
#include "server/frontend/paddle/tensors.h"

static PsStatus open_variable(PsPaddleCall *call, const char *name, PsPart **partp, PsError *error)
{
    PsFound found;
    PsStatus status = session_open(call->place.observer, 0, name, 0, &found, error);
    if (status == PS_OK)
        *partp = found.part;
    if (status == PS_NOT_FOUND)
        return error_set(error, PS_NOT_FOUND, "no variable '%s' has been declared", name);
    return status;
}

/* Paddle's trainers do not name their distributed table. It is the job's only table, or else the only table
 * that sums its gradients. `*partp` stays NULL if there is no such table. */
static PsStatus open_distributed_table(PsPaddleCall *call, PsPart **partp, PsError *error)
{
    g_autoptr(GPtrArray) parts = NULL;
    TRY(session_list(call->place.observer, "", SIZE_MAX, &parts, error));
    const PsDefinition *found = NULL;
    unsigned n_tables = 0, n_summed = 0;
    for (guint i = 0; i < parts->len; i++) {
        const PsDefinition *definition = &((PsPart *)parts->pdata[i])->definition;
        bool summed = definition->width && definition->reduce == PS_REDUCE_SUM;
        found = summed || (definition->width && !found) ? definition : found;
        n_tables += definition->width > 0;
        n_summed += summed;
    }
    return found && (n_tables == 1 || n_summed == 1) ? open_variable(call, found->name, partp, error) : PS_OK;
}

static PsStatus await_turn(PsPaddleCall *call, PsPaddleTurn turn, PsError *error)
{
    LOCK(&call->paddle->lock);
    return paddle_await_turn(call->paddle, &call->place, turn, error);
}

/* It is the turn to send, and the lock is held. */
static PsStatus send_for_step(PsPaddle *paddle, PsAttempt *attempt, PsPaddleRequest *request, PsError *error)
{
    if (g_hash_table_contains(paddle->sent, request->message->varname)) {
        g_warning("Paddle's gradient '%s' came twice in one step, and counts once; async trainers need "
                  "variables that are declared on-arrival",
                  request->message->varname);
        return PS_OK;
    }
    uint32_t rank = (uint32_t)MAX(request->trainer, 0);
    PsAccess access;
    PsPart *part = NULL;
    PsSession *session = paddle->sessions->pdata[rank];
    session_begin_attempt(session, attempt->waiter, 0);
    PsStatus status = paddle_open(paddle, rank, request->variable, &access, &part, error);
    bool awaits_server = session_attempt(session)->awaits_server;
    session_begin_attempt(session, NULL, 0);
    if (awaits_server)
        return attempt_awaits_server(attempt, status);
    if (status == PS_PENDING)
        return error_set(error, PS_CONFLICT, "its variable is being declared again");
    TRY(status);
    TRY(paddle_check_gradient(request, part, error));
    bool sums = request->distributed || (request->sparse && paddle->era == PADDLE_2018);
    if (sums &&
        part->definition.reduce == PS_REDUCE_MEAN) /* the mean is over a number of ranks that never changes */
        vector_scale(request->values, (float)paddle->n_trainers, 1, request->n_values);
    TRY(paddle_send_gradient(session, access, part, request, error));
    paddle_note_sent(paddle, request->message->varname);
    return PS_OK;
}

static PsStatus check_sender(const PsPaddle *paddle, const PsPaddleRequest *request, PsError *error)
{
    if (request->trainer >= paddle->n_trainers)
        return error_set(error, PS_INVALID, "there is no trainer %" PRId64 " with --paddle-trainers %u",
                         request->trainer, paddle->n_trainers);
    if (request->trainer < 0 && paddle->n_trainers > 1)
        return error_set(error, PS_INVALID,
                         "it names no trainer, as those of a sync run with --paddle-trainers %u do; async "
                         "trainers need variables that are declared on-arrival",
                         paddle->n_trainers);
    return PS_OK;
}

static PsStatus serve_send(PsPaddleCall *call, PsError *error)
{
    PsPaddle *paddle = call->paddle;
    PsPart *part = NULL;
    TRY(open_variable(call, call->request.variable, &part, error));
    TRY(paddle_check_gradient(&call->request, part, error));
    if (part->definition.on_arrival) {
        TRY(await_turn(call, TURN_SEND, error));
        return paddle_send_gradient(call->place.observer, (PsAccess){0}, part, &call->request, error);
    }
    TRY(check_sender(paddle, &call->request, error));
    LOCK(&paddle->lock);
    TRY(paddle_await_turn(paddle, &call->place, TURN_SEND, error));
    if (!paddle->sync)
        return error_set(error, PS_CONFLICT,
                         "the run is async, but this variable is not declared on-arrival");
    return send_for_step(paddle, session_attempt(call->place.observer), &call->request, error);
}

static PsStatus serve_barrier(PsPaddleCall *call, PsError *error)
{
    LOCK(&call->paddle->lock);
    PsPaddleTurn turn = call->request.asks == ASKS_BATCH_BARRIER ? TURN_SEND : TURN_GET;
    return paddle_barrier(call->paddle, &call->place, turn, error);
}

static PsStatus serve_complete(PsPaddleCall *call, PsError *error)
{
    LOCK(&call->paddle->lock);
    return paddle_complete(call->paddle, &call->place, error);
}

static PsStatus serve_get(PsPaddleCall *call, PsError *error)
{
    PsPart *part = NULL;
    TRY(open_variable(call, call->request.variable, &part, error));
    if (call->request.asks == ASKS_GET)
        TRY(await_turn(call, TURN_GET, error));
    return paddle_read_whole(call->place.observer, part, &call->request, call->paddle->max_reply,
                             &call->reply, error);
}

static PsStatus serve_prefetch(PsPaddleCall *call, PsError *error)
{
    PsPart *part = NULL;
    const char *name = call->request.variable;
    TRY(*name ? open_variable(call, name, &part, error) : open_distributed_table(call, &part, error));
    if (!part)
        return error_set(error, PS_NOT_FOUND,
                         "it names no table, so the job needs just one, or just one with reduce = sum");
    return paddle_read_rows(call->place.observer, part, &call->request, call->paddle->max_reply, &call->reply,
                            error);
}

static PsStatus serve_checkpoint(PsPaddleCall *call, PsError *error)
{
    if (!call->file) {
        call->ticket = call->ticket ?: random_identity();
        PsCheckpointRequest request = {.phase = PHASE_ALL, .ticket = call->ticket, .name = ""};
        TRY(session_checkpoint(call->place.observer, call->paddle->checkpoints, 0, &request, NULL, error));
        PsPart *table = NULL;
        TRY(open_distributed_table(call, &table, error));
        if (!table)
            return PS_OK;
        call->file = table_file_start(call->paddle->checkpoints, table, call->request.path);
    }
    return table_file_await(call->file, call->waiter, error);
}

static const struct {
    PsStatus (*serve)(PsPaddleCall *call, PsError *error);
    PsOp op;
    bool creates_job; /* a server that holds no variable hears barriers too */
    bool counts;      /* a repeat must not run again; its reply is empty */
} servers[] = {
    [ASKS_SEND] = {serve_send, OP_SEND, .counts = true},
    [ASKS_BATCH_BARRIER] = {serve_barrier, OP_STEP, .creates_job = true, .counts = true},
    [ASKS_COMPLETE] = {serve_complete, OP_COMPLETE, .creates_job = true, .counts = true},
    [ASKS_GET] = {serve_get, OP_GET},
    [ASKS_FETCH_BARRIER] = {serve_barrier, OP_BARRIER, .creates_job = true, .counts = true},
    [ASKS_GET_AT_ONCE] = {serve_get, OP_GET},
    [ASKS_PREFETCH] = {serve_prefetch, OP_PREFETCH},
    [ASKS_CHECKPOINT] = {serve_checkpoint, OP_CHECKPOINT},
};

/* A trainer that gets an error aborts, and may show little of it. */
static PsStatus log_failure(const PsError *error)
{
    g_warning("a call of Paddle's failed: %s", error->message);
    return error->status;
}

PsStatus paddle_call_read(PsPaddleCall *call, PsReader bytes, PsError *error)
{
    if (paddle_request_parse(&call->request, call->method, bytes, error) != PS_OK ||
        session_new(call->paddle->engine, DEFAULT_JOB, MAX_LEASE, &call->place.observer, error) != PS_OK)
        return log_failure(error);
    return PS_OK;
}

static void give_up(PsPaddleCall *call, const char *why, PsError *error)
{
    LOCK(&call->paddle->lock);
    paddle_give_up(call->paddle, &call->place, why, error);
}

static PsStatus run(void *object, PsMilestone *answerablep, PsError *error)
{
    PsPaddleCall *call = object;
    TRY(stop_check_running(&call->paddle->engine->stop, error));
    PsAttach attach = {.create = servers[call->request.asks].creates_job};
    TRY(session_attach(call->place.observer, &attach, &(PsAttachment){0}, error));
    return servers[call->request.asks].serve(call, error);
}

static PsStatus attempt(PsPaddleCall *call, PsError *error)
{
    PsMilestone answerable = {0};
    if (!*call->request_id || !servers[call->request.asks].counts)
        return run(call, &answerable, error);
    TRY(text_check_name("request id", call->request_id, error));
    g_autofree char *key = g_strconcat("Paddle\n", call->request_id, NULL);
    PsStatus status =
        request_ids_run_once(call->request_ids, DEFAULT_JOB, key, run, call, &answerable, error);
    call->place.waits &= status != PS_OK; /* a repeat has overtaken it */
    return status;
}

PsStatus paddle_call_attempt(PsPaddleCall *call, PsError *error)
{
    g_clear_pointer(&call->reply, g_bytes_unref); /* that an earlier attempt had begun */
    session_begin_attempt(call->place.observer, call->waiter, 0);
    PsStatus status = attempt(call, error);
    if (status == PS_PENDING)
        status = request_body_park(&call->request.body, call->place.observer, error);
    if (status == PS_OK || status == PS_PENDING)
        return status;
    if (call->place.waits)
        give_up(call, error->message, &(PsError){0});
    error_prefix(error, "'%s'", call->request.message->varname);
    return log_failure(error);
}

PsStatus paddle_call_time_out(PsPaddleCall *call, PsError *error)
{
    error_format(error, PS_TIMEOUT, "timed out");
    if (call->place.waits)
        give_up(call, "a trainer's wait timed out", error);
    error->status = PS_TIMEOUT;
    error_prefix(error, "'%s'", call->request.message->varname);
    return log_failure(error);
}

void paddle_call_count(const PsPaddleCall *call, PsStatus status, PsTime arrived_at)
{
    PsOp op = call->request.sparse ? OP_SEND_ROWS : servers[call->request.asks].op;
    request_body_count(&call->request.body, call->place.observer ? op : 0, status, arrived_at, call->reply);
}

void paddle_call_clear(PsPaddleCall *call)
{
    /* A call that a pair's psd has turned away comes again, here or at the partner. */
    if (call->place.waits && !call->is_turned_away &&
        replication_runs_operations(&call->paddle->engine->replication))
        give_up(call, "a trainer went away while it waited", &(PsError){0});
    g_clear_pointer(&call->file, table_file_free);
    g_clear_pointer(&call->place.observer, session_free);
    g_clear_pointer(&call->reply, g_bytes_unref);
    paddle_request_clear(&call->request);
}
