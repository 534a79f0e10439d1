#include "server/engine/sessions/session_private.h"

#include "server/base/progress.h"

PsStatus session_new(PsEngine *engine, const char *job, PsTime lease, PsSession **sessionp, PsError *error)
{
    job = job_or_default(job);
    TRY(text_check_name("job", job, error));
    PsSession *session = g_new(PsSession, 1);
    *session = (PsSession){
        .engine = engine,
        .job_name = g_strdup(job),
        .presence = {engine->now, CLAMP(lease, MIN_LEASE, MAX_LEASE)},
        .charge = {&engine->budget},
        .bindings = g_array_new(false, true, sizeof(PsBinding)),
        .batch = 1,
        .sent = g_ptr_array_new_with_free_func((GDestroyNotify)gradient_unref),
        .applying_since = NEVER,
    };
    g_array_set_clear_func(session->bindings, binding_clear);
    *sessionp = session;
    return PS_OK;
}

void session_free(PsSession *session)
{
    session_leave(session, NULL);
    g_ptr_array_unref(session->sent);
    g_array_unref(session->bindings);
    charge_release(&session->charge);
    g_free(session->awaited_variable);
    g_free(session->job_name);
    g_free(session);
}

void session_share(PsSession *session, pthread_mutex_t *lock)
{
    session->lock = lock;
}

void session_renew(PsSession *session)
{
    atomic_store_explicit(&session->presence.heard_at, session->engine->now, memory_order_relaxed);
}

PsTime session_overdue(const PsSession *session)
{
    return session->engine->now - session->presence.heard_at - session->presence.lease;
}

PsTime session_patience(const PsSession *session)
{
    if (session->left)
        return 0;
    /* A trainer's room for gradients is soon needed for its successor. */
    return session->presence.lease + (session->joined && !session->completed ? SECOND : 300 * SECOND);
}

void session_expect_pause(PsSession *session, PsTime until)
{
    session->presence.pauses_until = until;
}

static bool is_applicant(const PsSession *session)
{
    return session->applying_since != NEVER;
}

uint64_t session_lengthy_progress(const PsSession *session)
{
    const PsEngine *engine = session->engine;
    if (engine->stop.drain) /* a drain has a bound of its own */
        return progress_count() + (engine->stop.stopping ? 0 : (uint64_t)engine->now);
    if (!session->job || is_applicant(session))
        return 0;
    LOCK(&session->job->lock);
    return session->job->keeping.busy ? progress_count() : session->job->n_filled;
}

PsStatus session_check_welcome(const PsSession *session, PsError *error)
{
    return presence_check(&session->presence, error);
}

bool session_is_trainer(const PsSession *session)
{
    return session->joined && !session->completed && !session->presence.ejected;
}

PsStatus session_check(const PsSession *session, PsError *error)
{
    TRY(presence_check(&session->presence, error));
    if (!session->attached)
        return error_set(error, PS_NOT_FOUND, "there is no job '%s'", session->job_name);
    return PS_OK;
}

PsStatus session_check_trainer(const PsSession *session, PsError *error)
{
    TRY(presence_check(&session->presence, error));
    if (!session_is_trainer(session))
        return error_set(error, PS_MISUSE,
                         session->completed ? "this trainer has completed" : "an observer has no rank");
    return PS_OK;
}

PsStatus session_pend(PsSession *session)
{
    if (!session->pending)
        session->n_changes_seen = session->job->n_changes;
    session->pending = true;
    return PS_PENDING;
}

PsStatus session_try_again(PsSession *session)
{
    session_pend(session);
    session->job->n_changes++;
    return PS_PENDING;
}

void session_watch(PsSession *session, PsWaiter *waiter)
{
    if (!session->pending)
        return;
    PsJob *job = session->job;
    LOCK(&job->lock);
    session->pending = false;
    job->waits_on_time |= waiter->ticks;
    waiter->rank = session->rank;
    if (job->n_changes != session->n_changes_seen) {
        waiter->wake(waiter->object);
    } else if (!waiter->listed) {
        queue_append(&job->waiters, &waiter->node, waiter);
        waiter->listed = true;
    }
}

void session_unwatch(PsSession *session, PsWaiter *waiter)
{
    if (!session->job)
        return;
    LOCK(&session->job->lock);
    if (waiter->listed)
        queue_unlink(&session->job->waiters, &waiter->node);
    waiter->listed = false;
}

PsStatus session_await_change(PsSession *session)
{
    LOCK(&session->job->lock);
    return session_pend(session);
}

void session_announce_change(PsSession *session)
{
    LOCK(&session->job->lock);
    job_settle(session->job);
}

static void describe_run_wait(const PsSession *session, const PsRun *run, GString *text)
{
    if (is_applicant(session)) {
        g_autoptr(GArray) ranks = run_behind_step(run, INT64_MAX);
        run_describe_wait(run, ranks, "end the run that is under way, or to be lost when the lease ends",
                          text);
    }
    if (!session->joined || session->run != run->serial)
        return;
    int64_t step = run_awaited_step(run, session->job->step, session->step);
    g_autoptr(GArray) slow = run_behind_step(run, step);
    g_autofree char *goal = g_strdup_printf("take step %" PRId64, step);
    run_describe_wait(run, slow, goal, text);
    g_autoptr(GArray) late = run_behind_barrier(run, run->members[session->rank].barriers);
    run_describe_wait(run, late, "reach the barrier", text);
    static const char *const goals[N_SERIES] = {"reach the all-reduce or broadcast", "join"};
    for (PsSeries series = 0; series < N_SERIES; series++) {
        g_autoptr(GArray) ranks = run_behind_round(run, series, run->members[session->rank].rounds[series]);
        run_describe_wait(run, ranks, goals[series], text);
    }
    g_autoptr(GArray) absent = run_expected(run);
    if (session->awaits_members && !text->len)
        run_describe_wait(run, absent, "connect", text);
}

char *session_describe_wait(PsSession *session)
{
    GString *text = g_string_new(NULL);
    if (session->awaited_variable)
        g_string_printf(text, "waiting for another client to fill '%s'", session->awaited_variable);
    if (session->job) {
        LOCK(&session->job->lock);
        if (session->job->run)
            describe_run_wait(session, session->job->run, text);
        if (session->job->keeping.busy && !text->len)
            g_string_assign(text, "a checkpoint or a restore is waiting for the disk");
    }
    if (session->engine->stop.drain)
        g_string_append(text, text->len ? "; the server is about to stop" : "the server is about to stop");
    return g_string_free(text, false);
}

GArray *session_gone(PsSession *session)
{
    if (session->job) {
        LOCK(&session->job->lock);
        if (session_is_trainer(session))
            return run_gone(session->job->run);
    }
    return g_array_new(false, false, sizeof(uint32_t));
}
