/* A session's steps and barriers, and the wait that reads make for them. */
#include "server/engine/sessions/session_private.h"

int64_t session_steps(const PsSession *session)
{
    return session->step;
}

int64_t session_barriers(const PsSession *session)
{
    return session->barriers;
}

int64_t session_job_step(const PsSession *session)
{
    return session->job_step;
}

/* Returns the gradients that were sent, and begins the next step's. */
static GPtrArray *next_batch(PsSession *session, int64_t step)
{
    GPtrArray *sent = session->sent;
    session->sent = g_ptr_array_new_with_free_func((GDestroyNotify)gradient_unref);
    session->batch++;
    session->spoiled = false;
    session->step = step;
    return sent;
}

/* Notes that a trainer has so many steps behind it, without telling the run yet. */
static PsStatus move_to(PsSession *session, int64_t step, PsError *error)
{
    if (step < 0 || step > MAX_STEP)
        return error_set(error, PS_INVALID, "step %" PRId64 " is out of range", step);
    if (session_is_trainer(session) && step > session->step) {
        g_autoptr(GPtrArray) stranded = next_batch(session, step);
        session->job->n_dropped += stranded->len;
    }
    return PS_OK;
}

/* The job is locked, but may not have been all the while. */
static PsStatus await_step(PsSession *session, int64_t step, PsError *error)
{
    PsJob *job = session->job;
    if (session_is_trainer(session) && job->run->members[session->rank].step < step) {
        job->run->members[session->rank].step = step;
        if (session->mode != MODE_SYNC)
            job->step = MAX(job->step, step);
        job_settle(job);
    }
    TRY(presence_check(&session->presence, error));
    if (job->run && job->run->serial == session->run && run_awaited_step(job->run, job->step, step))
        return session_pend(session);
    session->cleared = MAX(session->cleared, step);
    session->job_step = job->step;
    return PS_OK;
}

PsStatus session_await_step(PsSession *session, int64_t step, PsError *error)
{
    if (!session->joined || step <= session->cleared)
        return PS_OK;
    TRY(move_to(session, step, error));
    LOCK(&session->job->lock);
    return await_step(session, step, error);
}

PsStatus session_step(PsSession *session, const PsStep *step, PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    TRY(session_check_trainer(session, error));
    TRY(rules_check_step(step->weight, step->state ? g_bytes_get_size(step->state) : 0, error));
    TRY(move_to(session, step->step, error));
    if (session->mode == MODE_SYNC)
        TRY(await_step(session, step->step, error));

    PsMember *member = &job->run->members[session->rank];
    bool skip = step->skip || session->spoiled;
    g_autoptr(GPtrArray) gradients = next_batch(session, MAX(session->step, step->step + 1));
    if (skip)
        g_ptr_array_set_size(gradients, 0);
    member->step = session->step;
    if (session->mode == MODE_SYNC && job->step == step->step && !job->applying && !member->contribution) {
        member->contribution = contribution_new(session->rank, skip ? 0 : (float)step->weight,
                                                g_steal_pointer(&gradients), step->state);
    } else {
        job->n_dropped += gradients->len; /* too late for the quorum */
        job_commit_state(job, session->rank, step->state);
    }
    if (session->mode != MODE_SYNC)
        job->step = MAX(job->step, session->step);
    job_settle(job);
    if (job->lacks_step)
        TRY(presence_check(&session->presence, error));
    session->job_step = job->step;
    if (session->mode == MODE_SYNC)
        session->step = MAX(session->step, job->step);
    return PS_OK;
}

PsStatus session_barrier(PsSession *session, int64_t number, PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    TRY(session_check_trainer(session, error));
    if (number < 1 || number > MAX_STEP)
        return error_set(error, PS_INVALID, "barrier %" PRId64 " is out of range", number);
    if (job->run->members[session->rank].barriers < number) {
        job->run->members[session->rank].barriers = number;
        job_settle(job);
        TRY(session_check_trainer(session, error));
    }
    if (job->run->barriers < number)
        return session_pend(session);
    session->barriers = MAX(session->barriers, number);
    return PS_OK;
}

PsStatus session_pause(PsSession *session, PsPause pause, bool waits)
{
    if (!session->joined)
        return PS_OK;
    LOCK(&session->job->lock);
    if (!session_is_trainer(session) || !pause.drain || pause.drain != session->engine->stop.drain)
        return PS_OK;
    PsPause *known = &session->job->run->members[session->rank].pause;
    if (known->drain != pause.drain || known->unanswered < pause.unanswered)
        *known = pause;
    return waits ? session_pend(session) : PS_OK;
}

PsStatus session_progress(PsSession *session, int64_t step, uint32_t rank, int64_t *job_stepp,
                          GBytes **statep, PsError *error)
{
    TRY(session_check(session, error));
    TRY(session_await_step(session, step, error));
    LOCK(&session->job->lock);
    GBytes *state = g_hash_table_lookup(session->job->states, GUINT_TO_POINTER(rank));
    *statep = state ? g_bytes_ref(state) : NULL;
    *job_stepp = session->job->step;
    return PS_OK;
}
