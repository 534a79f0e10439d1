#include "server/engine/sessions/session_private.h"

#define MAX_OUTCOMES 8 /* of background work, that are kept; those of cancelled operations go this way */

typedef struct {
    uint64_t operation;
    PsWorkFunction *run;
    PsBackground *background;
} PsStartedWork;

static void started_work_free(void *object)
{
    g_autofree PsStartedWork *work = object;
    background_release(work->background);
}

PsStatus session_new(PsEngine *engine, const char *job, PsTime lease, PsSession **sessionp, PsError *error)
{
    job = job_or_default(job);
    TRY(text_check_name("job", job, error));
    PsSession *session = *sessionp = g_new(PsSession, 1);
    *session = (PsSession){
        .engine = engine,
        .job_name = g_strdup(job),
        .charge = CHARGE(&engine->budget, MEMORY_CLIENTS),
        .lease = {.heard_at = engine->clock.now, .duration = CLAMP(lease, MIN_LEASE, MAX_LEASE)},
        .applying_since = NEVER,
        .bindings = bindings_new(&engine->budget),
    };
    charge_force(&session->charge, sizeof *session);
    return PS_OK;
}

void session_free(PsSession *session)
{
    session_leave(session, NULL);
    item_remove(&session->lease.item);
    wait_queue_wake(&session->lease.waiters);
    g_queue_clear_full(&session->started, started_work_free);
    g_clear_pointer(&session->trainer, trainer_free);
    bindings_free(session->bindings);
    charge_release(&session->charge);
    g_free(session->job_name);
    g_free(session);
}

static void unsubscribe(PsSession *session)
{
    if (!session->subscription)
        return;
    {
        LOCK(job_mutex(session->job));
        queue_unlink(job_subscriptions(session->job), &session->subscription->node);
    }
    g_clear_pointer(&session->subscription, subscription_free);
}

void session_leave(PsSession *session, const PsError *cause)
{
    PsJob *job = session->job;
    session->has_left = true;
    item_touch(&session->lease.item, 0);
    bindings_empty(session->bindings); /* a successor may need the room of its gradients */
    id_uploads_clear(&session->uploads);
    unsubscribe(session);
    if (session_mirror(session))
        mirror_unpin_all(session_mirror(session), &session->pins);
    if (!job)
        return;
    LOCK(job_mutex(job));
    if (session_is_trainer(session))
        trainer_leave(session->trainer, cause);
    PsError error;
    error_format(&error, PS_EXPELLED, "this client has left");
    lease_revoke(&session->lease, &error);
    catalog_abandon(job_catalog(job), &session->lease, NULL);
    if (session->is_attached)
        job_detach(job, &session->lease);
    session->is_attached = false;
    if (maintenance_loader(job_maintenance(job)) == &session->lease)
        maintenance_end_loading(job_maintenance(job), false);
}

void session_charge(PsSession *session, size_t bytes)
{
    charge_force(&session->charge, bytes);
}

static void become_item(PsSession *session)
{
    if (!session->is_lasting || session->lease.item.id)
        return;
    item_add(&session->lease.item, job_items(session->job), &session_item_ops, session);
    session_item_ops.renew(session); /* it may have a trainer and bindings already */
}

void session_make_lasting(PsSession *session)
{
    session->is_lasting = true;
    become_item(session);
}

uint64_t session_item_id(const PsSession *session)
{
    return session->lease.item.id;
}

void session_share(PsSession *session, pthread_mutex_t *lock)
{
    session->lock = lock;
}

/* ---- Its lease ---- */

void session_renew(PsSession *session)
{
    atomic_store_explicit(&session->lease.heard_at, session->engine->clock.now, memory_order_relaxed);
}

PsTime session_overdue(const PsSession *session)
{
    return session->engine->clock.now - session->lease.heard_at - session->lease.duration;
}

void session_expect_pause(PsSession *session, PsTime until)
{
    session->lease.pauses_until = until;
}

PsStatus session_check_lease(const PsSession *session, PsError *error)
{
    return lease_check(&session->lease, error);
}

PsTime session_patience(const PsSession *session)
{
    if (session->has_left)
        return 0;
    /* A trainer's room for gradients is soon needed for its successor. */
    bool has_gradients = session->trainer && !trainer_has_completed(session->trainer);
    return session->lease.duration + (has_gradients ? SECOND : 300 * SECOND);
}

/* ---- Attempts ---- */

void session_begin_attempt(PsSession *session, PsWaiter *waiter, uint64_t id)
{
    session->attempt = (PsAttempt){
        .waiter = waiter,
        .id = id,
        .was_revoked = session->lease.is_revoked,
        .n_stop_changes = session->engine->stop.n_changes,
    };
}

PsAttempt *session_attempt(PsSession *session)
{
    return &session->attempt;
}

void session_watch(PsSession *session)
{
    const PsAttempt *attempt = &session->attempt;
    PsStop *stop = &session->engine->stop;
    wait_queue_add(&session->lease.waiters, attempt->waiter, 0);
    wait_queue_add(&stop->waiters, attempt->waiter, 0);
    if (session->lease.is_revoked != attempt->was_revoked || stop->n_changes != attempt->n_stop_changes)
        attempt->waiter->wake(attempt->waiter->object);
}

PsStatus session_await_answerable(PsSession *session, PsMilestone milestone, PsError *error)
{
    if (!milestone_is_set(milestone) || !session->job)
        return PS_OK;
    PsStepper *stepper = job_stepper(session->job);
    LOCK(job_mutex(session->job));
    if (!stepper_has_reached(stepper, milestone))
        return attempt_awaits_server(&session->attempt,
                                     stepper_await_update(stepper, session->attempt.waiter));
    if (session->trainer)
        trainer_note_job_step(session->trainer);
    return stepper_lacks_step(stepper) ? lease_check(&session->lease, error) : PS_OK;
}

/* ---- For the operations ---- */

PsEngine *session_engine(const PsSession *session)
{
    return session->engine;
}

const char *session_job_name(const PsSession *session)
{
    return session->job_name;
}

PsLease *session_lease(PsSession *session)
{
    return &session->lease;
}

PsWaiter *session_waiter(const PsSession *session)
{
    return session->attempt.waiter;
}

PsIdUploads *session_id_uploads(PsSession *session)
{
    return &session->uploads;
}

PsSubscription **session_subscription(PsSession *session)
{
    return &session->subscription;
}

PsPins *session_pins(PsSession *session)
{
    return &session->pins;
}

PsMirror *session_mirror(const PsSession *session)
{
    return session->engine->is_follower && session->job ? job_following(session->job)->mirror : NULL;
}

PsBindings *session_bindings(const PsSession *session)
{
    return session->bindings;
}

void session_touch_binding(PsSession *session, uint32_t number)
{
    item_touch(&session->lease.item, FIRST_BINDING_IMAGE + number);
}

PsJob *session_job(const PsSession *session)
{
    return session->job;
}

static PsStatus no_such_job(const PsSession *session, PsError *error)
{
    return error_set(error, PS_NOT_FOUND, "there is no job '%s'", session->job_name);
}

PsStatus session_find_job(PsSession *session, bool create, PsError *error)
{
    if (create || (session->engine->is_follower && !session->job))
        TRY(engine_add_job(session->engine, session->job_name, &session->job, error));
    session->job = session->job ?: engine_find_job(session->engine, session->job_name);
    become_item(session);
    return session->job ? PS_OK : no_such_job(session, error);
}

bool session_is_attached(const PsSession *session)
{
    return session->is_attached;
}

bool session_has_left(const PsSession *session)
{
    return session->has_left;
}

void session_mark_attached(PsSession *session, bool spreads)
{
    item_touch(&session->lease.item, 0);
    if (!session->is_attached)
        job_attach(session->job, &session->lease);
    session->is_attached = true;
    session->spreads = spreads;
}

bool session_spreads_identity(const PsSession *session)
{
    return session->spreads;
}

PsStatus session_check(const PsSession *session, PsError *error)
{
    TRY(lease_check(&session->lease, error));
    return session->is_attached ? PS_OK : no_such_job(session, error);
}

PsTrainer *session_trainer(const PsSession *session)
{
    return session->trainer;
}

void session_set_trainer(PsSession *session, PsTrainer *trainer)
{
    session->trainer = trainer;
}

bool session_is_trainer(const PsSession *session)
{
    return session->trainer && trainer_is_active(session->trainer);
}

PsStatus session_check_trainer(const PsSession *session, PsError *error)
{
    if (session->trainer)
        return trainer_check_active(session->trainer, error);
    return lease_check(&session->lease, error) ?: error_set(error, PS_MISUSE, "an observer has no rank");
}

PsTime session_applying_since(const PsSession *session)
{
    return session->applying_since;
}

void session_set_applying(PsSession *session, bool is_applying)
{
    PsTime now = session->engine->clock.now;
    session->applying_since = is_applying ? MIN(session->applying_since, now) : NEVER;
}

PsLoan session_lend(PsSession *session)
{
    PsLoan loan = {.lock = session->lock, .attempt = session->attempt};
    if (loan.lock)
        pthread_mutex_unlock(loan.lock);
    return loan;
}

void session_reclaim(PsSession *session, const PsLoan *loan)
{
    if (!loan->lock)
        return;
    pthread_mutex_lock(loan->lock);
    session->attempt = loan->attempt;
}

/* A peer chooses the ids, so an id alone does not say what kind of state the work has. NULL matches any
 * `run`. */
static GList *find_work(const PsSession *session, PsWorkFunction *run)
{
    for (GList *node = session->started.head; node; node = node->next) {
        const PsStartedWork *work = node->data;
        if (work->operation == session->attempt.id && (work->run == run || !run))
            return node;
    }
    return NULL;
}

static PsStatus poll_work(PsSession *session, const PsStartedWork *work, PsError *error)
{
    return attempt_awaits_server(&session->attempt,
                                 background_poll(work->background, session->attempt.waiter, error));
}

bool session_has_background(const PsSession *session, PsWorkFunction *run)
{
    return find_work(session, run) != NULL;
}

bool session_has_any_background(const PsSession *session)
{
    return find_work(session, NULL) != NULL;
}

PsStatus session_await_background_idle(PsSession *session)
{
    const PsStartedWork *newest = g_queue_peek_tail(&session->started);
    return newest && poll_work(session, newest, &(PsError){0}) == PS_PENDING ? PS_PENDING : PS_OK;
}

void session_start_background(PsSession *session, PsWork work)
{
    if (session->started.length == MAX_OUTCOMES)
        started_work_free(g_queue_pop_head(&session->started));
    PsStartedWork *started = g_new(PsStartedWork, 1);
    *started = (PsStartedWork){.operation = session->attempt.id,
                               .run = work.run,
                               .background = background_start(session->engine->pools.background, work)};
    g_queue_push_tail(&session->started, started);
}

PsStatus session_poll_background(PsSession *session, PsWorkFunction *run, PsBackground **donep,
                                 PsError *error)
{
    GList *node = find_work(session, run);
    PsStatus status = poll_work(session, node->data, error);
    if (status == PS_PENDING)
        return status;
    g_autofree PsStartedWork *work = node->data;
    g_queue_delete_link(&session->started, node);
    if (donep)
        *donep = work->background;
    else
        background_release(work->background);
    return status;
}
