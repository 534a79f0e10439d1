/* What a trainer needs of a job between two runs: a look at it that stays true until the next run begins, and
 * rolling it back. src/client/survey.h has the client's side. The job is locked. */
#include "server/engine/sessions/session_private.h"

PsStatus session_end_stale_run(PsSession *session, uint64_t last)
{
    PsJob *job = session->job;
    if (job->run && job->run->number <= last && job->run->failure.status == PS_OK) {
        PsError cause;
        error_format(&cause, PS_TRAINER_LOST, "the run has ended on shard 0, and the next has begun");
        run_fail(job->run, &cause);
        job_settle(job);
    }
    return job->run && job->run->failure.status != PS_OK ? session_pend(session) : PS_OK;
}

PsAttachment session_look(const PsSession *session)
{
    const PsJob *job = session->job;
    const PsKeeping *keeping = &job->keeping;
    return (PsAttachment){
        .identity = job->identity,
        .trained = job_is_trained(job),
        .step = job->step,
        .run = job->last_run,
        .rank = -1,
        .restarted = keeping->restarted,
        .opened = job->opened,
        .origin = job->run ? job->run->origin : (PsRunOrigin){keeping->rolled_back ? keeping->loaded : 0},
        .generation = job->generation,
        .running = job->run != NULL,
        .loaded = job->run ? job->run->origin.loaded : keeping->loaded,
        .was_sync = job->was_sync,
        .lacks_step = job->lacks_step,
    };
}

/* Asks for the restore, or for its outcome. */
static PsStatus restore(PsSession *session, const PsAttach *attach, bool *againp, PsError *error)
{
    session->ticket = session->ticket ?: random_identity();
    PsCheckpointRequest request = {PHASE_RESTORE, session->ticket, "", attach->origin.rolled_back,
                                   .rolls_back = true};
    PsStatus status = keeper_serve(session->job, &request, error);
    if (status == PS_PENDING)
        return session_pend(session);
    session->ticket = 0;
    if (!attach->generation || (status != PS_NOT_FOUND && status != PS_CORRUPT))
        return status;
    /* Retention has removed it, or it is now listed as damaged. So the next survey will choose another. */
    *againp = !attach->follows;
    error->status = PS_RESTARTED;
    return *againp ? PS_OK : error_prefix(error, "the roll-back failed; recover, or connect again");
}

/* Whether what the client saw of the shards is still true. */
static bool is_current(PsSession *session, const PsAttach *attach)
{
    PsJob *job = session->job;
    if (attach->follows || !attach->generation)
        return true;
    if (attach->generation != job->generation)
        return false;
    if (!job->run || !job->run->origin.starts || job->run->origin.starts == attach->origin.starts)
        return true;
    PsError cause;
    error_format(&cause, PS_RESTARTED,
                 "a shard has restarted since the run began; recover, or connect again");
    run_fail(job->run, &cause);
    job_settle(job);
    return false;
}

/* The first trainer of a run that chose to roll back restores the job, once, for all of them. */
PsStatus session_prepare_run(PsSession *session, const PsAttach *attach, bool *againp, PsError *error)
{
    PsJob *job = session->job;
    PsKeeping *keeping = &job->keeping;
    uint64_t id = attach->origin.rolled_back;
    bool is_restoring = keeping->restoring && keeping->ticket == session->ticket;
    if (is_restoring || (session->ticket && keeper_has_outcome(job, session->ticket, PHASE_RESTORE)))
        TRY(restore(session, attach, againp, error));
    if (*againp)
        return PS_OK;
    if (keeping->restoring)
        return session_pend(session);
    TRY(session_end_stale_run(session, 0));
    *againp = !is_current(session, attach);
    bool has_begun = attach->follows ? attach->run <= job->last_run : job->run != NULL;
    if (*againp || !id || has_begun)
        return PS_OK;
    if (keeping->loaded != id || keeping->restarted)
        return restore(session, attach, againp, error);
    keeping->rolled_back = true;
    return PS_OK;
}
