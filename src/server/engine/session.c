#include "server/engine/session_private.h"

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
    if (session->applying_since != NEVER) {
        g_autoptr(GArray) ranks = run_behind_step(run, INT64_MAX);
        run_describe_wait(run, ranks, "end the run that is under way", text);
    }
    if (!session->joined || session->run != run->number)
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
    }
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

/* Sets `*existsp` if the job is, or has now become, the one that the client means. */
static PsStatus identify(const PsSession *session, PsJob *job, const PsAttach *attach, bool *existsp,
                         PsError *error)
{
    bool unclaimed = job->identity == IDENTITY_UNCLAIMED;
    *existsp = job->identity && (!attach->identity || attach->identity == job->identity);
    if (*existsp)
        return PS_OK;
    if (job_is_trained(job) && !unclaimed)
        return error_set(error, PS_CONFLICT,
                         "its job '%s' is not the one on the other shards: they were created apart (identity "
                         "%016" PRIx64 " here, %016" PRIx64 " there)",
                         job->name, job->identity, attach->identity);
    /* What its config file declared must not stand in for what the other shards have trained. */
    *existsp = unclaimed ? !attach->step || job->step : attach->create;
    if (*existsp && !attach->only_reads)
        job->identity = attach->identity
                            ?: session->engine->shard.index ? IDENTITY_UNCLAIMED
                                                            : random_identity();
    return PS_OK;
}

/* Makes job->run the run that the client is to join. */
static PsStatus choose_run(PsSession *session, const PsAttach *attach, PsError *error)
{
    PsJob *job = session->job;
    if (job->run && (!attach->follows || attach->run == job->run->number))
        return PS_OK;
    /* An elastic run may have emptied here a moment before it would have on shard 0. */
    if (attach->follows && attach->run + attach->rules->elastic <= job->last_run)
        return error_set(error, PS_TRAINER_LOST, "the run has ended on this shard already%s%s",
                         job->last_failure.status ? ": " : "",
                         job->last_failure.status ? job->last_failure.message : "");
    if (job->run) {
        error_format(error, PS_TRAINER_LOST, "the run has ended on shard 0, and the next has begun");
        run_fail(job->run, error);
        job_settle(job);
    }
    job_begin_run(job, attach->follows ? attach->run : MAX(attach->run, job->last_run) + 1, attach->rules,
                  attach->step, attach->gone, attach->n_gone);
    job->run->rolled_back = attach->roll_back;
    return PS_OK;
}

static PsStatus join(PsSession *session, const PsAttach *attach, PsError *error)
{
    PsJob *job = session->job;
    if (job->applying)
        return session_pend(session);
    TRY(choose_run(session, attach, error));

    PsTime now = session->engine->now;
    session->applying_since = MIN(session->applying_since, now);
    PsApplicant applicant = {*attach->rules,     attach->rank,       session->applying_since,
                             &session->presence, attach->name ?: "", attach->follows};
    PsStatus status = run_admit(job->run, &applicant, job->step, now, &session->rank, error);
    if (status == PS_PENDING) {
        job->waits_on_time = true;
        return session_pend(session);
    }
    session->applying_since = NEVER;
    TRY(status);
    /* The run may have been begun by a new process, which knows nothing of the last one. */
    if (attach->follows)
        run_write_off(job->run, attach->gone, attach->n_gone);
    else if (attach->recovers)
        run_write_off(job->run, (const uint32_t *)job->retired->data, job->retired->len);

    session->joined = true;
    session->run = job->run->number;
    session->mode = job->run->rules.mode;
    session->barriers = job->run->barriers;
    memcpy(session->first_rounds, job->run->rounds, sizeof session->first_rounds);
    if (job->run->is_watched) {
        job->run->is_watched = false;
        job_wake_all(job);
    }
    session->job_step = job->step;
    session->step = MAX(job->run->members[session->rank].step, session->mode == MODE_SYNC ? job->step : 0);
    return PS_OK;
}

/* The first trainer of a run that chose to roll back restores the job, once, for all of them. */
static PsStatus roll_back(PsSession *session, const PsAttach *attach, PsError *error)
{
    PsJob *job = session->job;
    if (job->keeping.restored == attach->roll_back ||
        (job->run && (!attach->follows || attach->run <= job->run->number)))
        return PS_OK;
    session->ticket = session->ticket ?: random_identity();
    PsCheckpointRequest request = {PHASE_RESTORE, session->ticket, "", attach->roll_back};
    PsStatus status = keeper_serve(job, &request, error);
    return status == PS_PENDING ? session_pend(session) : status;
}

static PsStatus await_whole(PsSession *session, const PsAttach *attach, PsError *error)
{
    const PsKeeping *keeping = &session->job->keeping;
    if (keeping->loader)
        return keeping->loader == &session->presence ? PS_OK : session_pend(session);
    if (attach->roll_back && attach->rules)
        TRY(roll_back(session, attach, error));
    if (keeping->incomplete && !attach->look)
        return error_set(error, PS_CONFLICT, "a restore of job '%s' stopped half way; restore it again",
                         session->job_name);
    return PS_OK;
}

static PsStatus check_attach(const PsSession *session, const PsAttach *attach, PsError *error)
{
    TRY(presence_check(&session->presence, error));
    if (attach->rules && session->joined)
        return error_set(error, PS_MISUSE, "this client has joined a run before");
    if (attach->step < 0 || attach->step > MAX_STEP || attach->run > MAX_STEP)
        return error_set(error, PS_INVALID, "a step or a run's number is out of range");
    if (attach->name && *attach->name)
        TRY(peer_check_name(attach->name, error));
    return attach->rules ? rules_check(attach->rules, attach->rank, error) : PS_OK;
}

PsStatus session_attach(PsSession *session, const PsAttach *attach, PsAttachment *attachment, PsError *error)
{
    TRY(check_attach(session, attach, error));
    *attachment = (PsAttachment){.rank = -1};
    PsJob *job = engine_find_job(session->engine, session->job_name);
    bool creates = attach->create && !attach->look; /* a job without an identity escapes the limit */
    if (!job && !creates)
        return PS_OK;
    if (creates)
        TRY(engine_add_job(session->engine, session->job_name, &job, error));

    LOCK(&job->lock);
    session->job = job;
    TRY(await_whole(session, attach, error));
    *attachment = (PsAttachment){job->identity,
                                 job_is_trained(job),
                                 job->step,
                                 job->last_run,
                                 -1,
                                 .restarted = job->keeping.restarted};
    if (attach->look)
        return PS_OK;
    bool exists = false;
    TRY(identify(session, job, attach, &exists, error));
    attachment->identity = exists ? attach->identity ?: job->identity : 0;
    if (!exists)
        return PS_OK;
    if (attach->rules)
        TRY(join(session, attach, error));
    attachment->first_step = job->step;
    if (!session->attached)
        queue_append(&job->attached, &session->presence.node, &session->presence);
    session->attached = true;
    if (attach->rules) {
        attachment->run = job->run->number;
        attachment->rolled_back = job->run->rolled_back;
        attachment->rank = (int32_t)session->rank;
        attachment->step = session->step;
        attachment->first_step = job->run->first_step;
        attachment->barriers = session->barriers;
    }
    return PS_OK;
}

PsStatus session_complete(PsSession *session, PsError *error)
{
    TRY(session_check(session, error));
    LOCK(&session->job->lock);
    TRY(session_check_trainer(session, error));
    session->completed = true;
    run_complete(session->job->run, session->rank);
    job_settle(session->job);
    return PS_OK;
}

void session_leave(PsSession *session, const PsError *cause)
{
    PsJob *job = session->job;
    session->left = true;
    g_array_set_size(session->bindings, 0); /* its room for gradients */
    if (!job)
        return;
    LOCK(&job->lock);
    bool changed = session_is_trainer(session) || job->catalog.held->len;
    if (session_is_trainer(session) && cause &&
        (cause->status != PS_TRAINER_LOST || !job->run->rules.elastic))
        run_fail(job->run, cause);
    else if (session_is_trainer(session))
        run_lose(job->run, session->rank, "it left without completing");
    PsError error;
    error_format(&error, PS_EXPELLED, "this client has left");
    presence_eject(&session->presence, &error);
    catalog_abandon(&job->catalog, &session->presence, NULL);
    if (session->attached)
        queue_unlink(&job->attached, &session->presence.node);
    session->attached = false;
    if (job->keeping.loader == &session->presence) {
        job->keeping.loader = NULL;
        changed = true;
    }
    if (changed)
        job_settle(job);
}
