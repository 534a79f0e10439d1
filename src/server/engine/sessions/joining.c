/* How a session attaches to its job, joins a run, and leaves both. */
#include "server/engine/sessions/session_private.h"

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
    *existsp = unclaimed ? !(attach->step || attach->opened) || job->step : attach->create;
    if (*existsp && !attach->only_reads)
        job->identity = attach->identity
                            ?: session->engine->shard.index ? IDENTITY_UNCLAIMED
                                                            : random_identity();
    return PS_OK;
}

/* On shard 0, which numbers the run, and knows of a roll-back that an earlier trainer has begun. */
static void begin_first(PsJob *job, const PsAttach *attach)
{
    PsRunOrigin origin = attach->origin;
    origin.loaded = job->keeping.loaded;
    if (job->keeping.rolled_back) {
        origin.rolled_back = job->keeping.loaded;
        origin.continues = false;
    }
    job_begin_run(job, MAX(attach->run, job->last_run) + 1, attach->rules,
                  origin.rolled_back ? 0 : attach->step, origin);
}

/* Makes job->run the run that the client is to join. */
static PsStatus choose_run(PsSession *session, const PsAttach *attach, PsError *error)
{
    PsJob *job = session->job;
    if (job->run && (!attach->follows || attach->run == job->run->number))
        return PS_OK;
    /* An elastic run may have emptied here a moment before it would have on shard 0. */
    if (job->run || (attach->follows && attach->run + attach->rules->elastic <= job->last_run))
        return error_set(error, PS_TRAINER_LOST, "the run has ended on this shard already%s%s",
                         job->last_failure.status ? ": " : "",
                         job->last_failure.status ? job->last_failure.message : "");
    const PsRunOrigin origin = attach->origin;
    if (attach->follows && origin.in_step && job->step < attach->step && job->keeping.loaded &&
        job->keeping.loaded != origin.loaded)
        return error_set(error, PS_RESTARTED,
                         "the job was restored here as the run began; recover, or connect again");
    if (attach->follows)
        job_begin_run(job, attach->run, attach->rules, attach->step, origin);
    else
        begin_first(job, attach);
    run_write_off(job->run, attach->gone, attach->n_gone);
    return PS_OK;
}

static PsStatus join(PsSession *session, const PsAttach *attach, PsError *error)
{
    PsJob *job = session->job;
    if (attach->follows && attach->run)
        TRY(session_end_stale_run(session, attach->run - 1));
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
    session->run = job->run->serial;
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

/* Passes once the job can answer, or sets `*againp`. */
static PsStatus await_ready(PsSession *session, const PsAttach *attach, bool *againp, PsError *error)
{
    const PsKeeping *keeping = &session->job->keeping;
    if (keeping->loader)
        return keeping->loader == &session->presence ? PS_OK : session_pend(session);
    if (attach->look)
        return attach->ended ? session_end_stale_run(session, attach->ended) : PS_OK;
    /* A trainer that shard 0 has admitted is waited for there, and has to join everywhere before it can
     * pause. */
    if (attach->rules && !attach->follows && session->engine->stop.drain)
        return session_pend(session);
    if (attach->rules)
        TRY(session_prepare_run(session, attach, againp, error));
    if (keeping->incomplete && !*againp)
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
    *attachment = (PsAttachment){.rank = -1, .generation = FIRST_GENERATION};
    PsJob *job = engine_find_job(session->engine, session->job_name);
    bool creates = attach->create && !attach->look; /* a job without an identity escapes the limit */
    if (!job && !creates)
        return PS_OK;
    if (creates)
        TRY(engine_add_job(session->engine, session->job_name, &job, error));

    LOCK(&job->lock);
    session->job = job;
    bool again = false;
    TRY(await_ready(session, attach, &again, error));
    *attachment = session_look(session);
    attachment->again = again;
    if (again)
        session->applying_since = NEVER;
    if (attach->look || again)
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
    session->spreads = attach->spreads;
    if (attach->rules) {
        attachment->run = job->run->number;
        attachment->origin = job->run->origin;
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
