#include "server/frontend/paddle/phases.h"

#include "server/engine/sessions/joining.h"
#include "server/engine/sessions/steps.h"
#include "server/engine/sessions/takeover.h"
#include "server/engine/sessions/variables.h"

/* All ranks join at once, so this is only how long --exit-when-done waits for a run after one that failed. */
#define PATIENCE (300 * SECOND)

PsPaddle *paddle_new(PsCheckpoints *checkpoints, PsPaddleEra era, uint32_t n_trainers, size_t max_reply)
{
    PsPaddle *paddle = g_new(PsPaddle, 1);
    *paddle = (PsPaddle){
        .engine = checkpoints_engine(checkpoints),
        .checkpoints = checkpoints,
        .era = era,
        .n_trainers = n_trainers,
        .max_reply = max_reply,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .sessions = g_ptr_array_new_with_free_func((GDestroyNotify)session_free),
        .run = 1,
        .numbers = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .sent = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    return paddle;
}

/* ---- For a standby ---- */

static void image_turn(PsImage *image, PsPaddle *paddle)
{
    IMAGE_NUMBER(image, paddle->sync);
    IMAGE_UP_TO(image, paddle->turn, TURN_GET);
    IMAGE_UP_TO(image, paddle->n_active, paddle->n_trainers);
    IMAGE_UP_TO(image, paddle->n_barriers, paddle->n_trainers);
}

static void save(void *object, uint32_t index, PsImage *image)
{
    PsPaddle *paddle = object;
    image_number(image, paddle->sessions->len, MAX_TRAINERS);
    for (guint rank = 0; rank < paddle->sessions->len; rank++)
        image_number(image, session_item_id(paddle->sessions->pdata[rank]), UINT64_MAX);
    image_turn(image, paddle);
}

static void save_name(const void *name, PsImage *image)
{
    image_bytes(image, &name, &(size_t){strlen(name)});
}

static void append_name(void *name, void *same, void *paddle)
{
    item_append(&((PsPaddle *)paddle)->item, strlen(name), save_name, name);
}

static void renew(void *paddle)
{
    g_hash_table_foreach(((PsPaddle *)paddle)->sent, append_name, paddle);
}

void paddle_note_sent(PsPaddle *paddle, const char *name)
{
    g_hash_table_add(paddle->sent, g_strdup(name));
    append_name((char *)name, NULL, paddle);
}

/* Takes over the session of the next rank. */
static void add_session(PsPaddle *paddle, PsSession *session)
{
    static const PsItemOps item_ops = {.kind = ITEM_PADDLE, .save = save, .renew = renew};
    if (!paddle->sessions->len)
        item_add(&paddle->item, job_items(session_job(session)), &item_ops, paddle);
    g_ptr_array_add(paddle->sessions, session);
    item_touch(&paddle->item, 0);
}

static void adopt_number(void *name, void *number, void *paddle)
{
    g_hash_table_insert(((PsPaddle *)paddle)->numbers, g_strdup(name), number);
}

/* A psd with another --paddle-trainers leaves the sessions unclaimed, which fails their run. */
bool paddle_load(PsPaddle *paddle, PsReplica *replica)
{
    const PsItemCopy *copy = replica_only(replica, ITEM_PADDLE);
    PsImage image = copy ? copy_image(copy, 0) : (PsImage){0};
    LOCK(&paddle->lock);
    if (!copy || paddle->sessions->len || image_number(&image, 0, MAX_TRAINERS) != paddle->n_trainers)
        return false;
    for (PsSession *session;
         paddle->sessions->len < paddle->n_trainers &&
         (session = takeover_claim_session(replica, image_number(&image, 0, UINT64_MAX)));) {
        add_session(paddle, session);
        g_autoptr(GHashTable) numbers = bindings_numbers(session_bindings(session));
        g_hash_table_foreach(numbers, adopt_number, paddle);
        paddle->n_numbers = MAX(paddle->n_numbers, bindings_count(session_bindings(session)));
    }
    if (paddle->sessions->len < paddle->n_trainers)
        replica_spoil(replica);
    image_turn(&image, paddle);
    for (uint32_t index = 1; index < copy->images->len; index++) {
        const void *name = NULL;
        size_t size = 0;
        image = copy_image(copy, index);
        image_bytes(&image, &name, &size);
        g_hash_table_add(paddle->sent, g_strndup(name, size));
    }
    return true;
}

/* ---- The run ---- */

/* Unless the sessions have completed, the engine fails their run and logs the ending. */
static void end_run(PsPaddle *paddle, const PsError *ending)
{
    for (guint rank = 0; rank < paddle->sessions->len; rank++)
        session_leave(paddle->sessions->pdata[rank], ending);
    item_remove(&paddle->item);
    g_ptr_array_set_size(paddle->sessions, 0);
    paddle->n_numbers = 0;
    g_hash_table_remove_all(paddle->numbers);
    g_hash_table_remove_all(paddle->sent);
    paddle->ending = *ending;
    paddle->run++;
    wait_queue_wake(&paddle->turn_waiters);
}

static void break_off(PsPaddle *paddle, const char *why)
{
    int64_t step = session_steps(paddle->sessions->pdata[0]) + (paddle->turn == TURN_SEND);
    PsError ending;
    if (paddle->sync)
        error_format(&ending, PS_TRAINER_LOST, "%s, and %u of %u %s barriers came for step %" PRId64, why,
                     paddle->n_barriers, paddle->n_active, paddle->turn == TURN_SEND ? "batch" : "fetch",
                     step);
    else
        error_format(&ending, PS_TRAINER_LOST, "%s, and %u of %u trainers completed", why,
                     paddle->n_trainers - paddle->n_active, paddle->n_trainers);
    end_run(paddle, &ending);
}

void paddle_free(PsPaddle *paddle)
{
    if (paddle->sessions->len)
        break_off(paddle, "psd stopped");
    g_ptr_array_unref(paddle->sessions);
    g_hash_table_unref(paddle->numbers);
    g_hash_table_unref(paddle->sent);
    g_free(paddle);
}

/* Paddle's trainers do not say their mode. They are async if no variable waits for steps. */
static PsStatus choose_mode(PsPaddle *paddle, PsSession *observer, PsError *error)
{
    g_autoptr(GPtrArray) parts = NULL;
    TRY(session_list(observer, "", SIZE_MAX, &parts, error));
    paddle->sync = false;
    for (guint i = 0; i < parts->len; i++) {
        const PsDefinition *definition = &((PsPart *)parts->pdata[i])->definition;
        paddle->sync |= *definition->optimizer && !definition->on_arrival;
    }
    paddle->turn = paddle->era == PADDLE_1X ? TURN_GET : TURN_SEND;
    paddle->n_active = paddle->n_trainers;
    paddle->n_barriers = 0;
    return PS_OK;
}

/* It is pending, on behalf of the call, while the last run's last step is being applied. */
static PsStatus join(PsPaddle *paddle, PsAttempt *attempt, PsError *error)
{
    PsRules rules = {paddle->n_trainers, paddle->sync ? MODE_SYNC : MODE_ASYNC, .lease = MAX_LEASE,
                     .join_timeout = PATIENCE};
    while (paddle->sessions->len < paddle->n_trainers) {
        g_autoptr(PsSession) session = NULL;
        TRY(session_new(paddle->engine, DEFAULT_JOB, MAX_LEASE, &session, error));
        session_make_lasting(session);
        PsAttach attach = {.create = true, .rules = &rules, .rank = paddle->sessions->len};
        session_begin_attempt(session, attempt->waiter, 0);
        PsStatus status = session_attach(session, &attach, &(PsAttachment){0}, error);
        if (status == PS_PENDING && session_attempt(session)->awaits_server)
            return attempt_awaits_server(attempt, status);
        session_begin_attempt(session, NULL, 0);
        if (status == PS_PENDING)
            return error_set(error, PS_CONFLICT, "other clients are training or restoring the default job");
        TRY(status);
        add_session(paddle, g_steal_pointer(&session));
    }
    return PS_OK;
}

/* Begins a run if there is none, and fails if the call's own has ended. */
static PsStatus enter(PsPaddle *paddle, PsPaddlePlace *place, PsError *error)
{
    place->waits = false;
    if (place->run && place->run != paddle->run) {
        *error = paddle->ending;
        return error->status;
    }
    if (!paddle->sessions->len)
        TRY(choose_mode(paddle, place->observer, error));
    PsStatus status = join(paddle, session_attempt(place->observer), error);
    if (status == PS_PENDING)
        return status;
    if (status != PS_OK || session_check_lease(paddle->sessions->pdata[0], error) != PS_OK) {
        end_run(paddle, error);
        return error->status;
    }
    for (guint rank = 0; rank < paddle->sessions->len; rank++)
        session_renew(paddle->sessions->pdata[rank]);
    place->run = paddle->run;
    return PS_OK;
}

/* All ranks have taken the step, but it may be held back by a checkpoint, or be with the workers. The wait is
 * rank 0's, on behalf of the call. */
static PsStatus await_applied(PsSession *session, PsAttempt *attempt, PsError *error)
{
    session_begin_attempt(session, attempt->waiter, 0);
    PsStatus status = session_await_step(session, session_steps(session), error);
    attempt->awaits_server |= session_attempt(session)->awaits_server;
    session_begin_attempt(session, NULL, 0);
    return status;
}

PsStatus paddle_await_turn(PsPaddle *paddle, PsPaddlePlace *place, PsPaddleTurn turn, PsError *error)
{
    TRY(enter(paddle, place, error));
    if (!paddle->sync)
        return PS_OK;
    PsAttempt *attempt = session_attempt(place->observer);
    PsStatus status = paddle->turn == turn ? await_applied(paddle->sessions->pdata[0], attempt, error)
                                           : wait_queue_add(&paddle->turn_waiters, attempt->waiter, turn);
    place->waits = status == PS_PENDING;
    return status;
}

/* The ranks of those who have completed step too, with no gradients: nobody knows which they are, and Paddle
 * goes on dividing by the number that it began with. */
static PsStatus end_turn_if_due(PsPaddle *paddle, PsError *error)
{
    item_touch(&paddle->item, 0);
    if (!paddle->sync || paddle->n_barriers < paddle->n_active)
        return PS_OK;
    bool steps = paddle->turn == TURN_SEND;
    paddle->turn = steps ? TURN_GET : TURN_SEND;
    paddle->n_barriers = 0;
    wait_queue_wake_range(&paddle->turn_waiters, paddle->turn, paddle->turn);
    item_rewind(&paddle->item);
    g_hash_table_remove_all(paddle->sent);
    for (guint rank = 0; steps && rank < paddle->sessions->len; rank++) {
        PsSession *session = paddle->sessions->pdata[rank];
        TRY(session_step(session, &(PsStep){session_steps(session), .weight = 1}, error));
    }
    return PS_OK;
}

PsStatus paddle_barrier(PsPaddle *paddle, PsPaddlePlace *place, PsPaddleTurn turn, PsError *error)
{
    TRY(paddle_await_turn(paddle, place, turn, error));
    paddle->n_barriers += paddle->sync;
    return end_turn_if_due(paddle, error);
}

PsStatus paddle_complete(PsPaddle *paddle, PsPaddlePlace *place, PsError *error)
{
    TRY(enter(paddle, place, error));
    /* A trainer's last step ends with its fetch barrier, which must not stand in for another's. */
    if (paddle->turn == TURN_GET && paddle->n_barriers)
        paddle->n_barriers--;
    if (--paddle->n_active)
        return end_turn_if_due(paddle, error);

    PsStatus status = PS_OK;
    for (guint rank = 0; status == PS_OK && rank < paddle->sessions->len; rank++)
        status = session_complete(paddle->sessions->pdata[rank], error);
    if (status == PS_OK)
        error_format(error, PS_MISUSE, "all %u trainers have completed", paddle->n_trainers);
    end_run(paddle, error);
    return status;
}

PsStatus paddle_open(PsPaddle *paddle, uint32_t rank, const char *name, PsAccess *access, PsPart **partp,
                     PsError *error)
{
    PsSession *session = paddle->sessions->pdata[rank];
    if (!g_hash_table_contains(paddle->numbers, name))
        g_hash_table_insert(paddle->numbers, g_strdup(name), GUINT_TO_POINTER(++paddle->n_numbers));
    *access =
        (PsAccess){GPOINTER_TO_UINT(g_hash_table_lookup(paddle->numbers, name)) - 1, session_steps(session)};
    PsFound found;
    TRY(session_open(session, access->variable, name, 0, &found, error));
    *partp = found.part;
    return PS_OK;
}

void paddle_give_up(PsPaddle *paddle, PsPaddlePlace *place, const char *why, PsError *error)
{
    if (place->run == paddle->run)
        break_off(paddle, why);
    place->waits = false;
    *error = paddle->ending;
}
