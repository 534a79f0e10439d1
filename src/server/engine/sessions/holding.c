#include "server/engine/sessions/holding.h"

#include "server/base/progress.h"
#include "server/engine/jobs/hold.h"
#include "server/engine/sessions/steps.h"

PsStatus session_hold(PsSession *session, uint64_t ticket, int64_t *stepp, PsError *error)
{
    TRY(session_check_lease(session, error));
    TRY(session_find_job(session, false, error));
    TRY(session_await_step(session, *stepp, error));
    PsJob *job = session_job(session);
    PsMaintenance *maintenance = job_maintenance(job);
    LOCK(job_mutex(job));
    if (job_resources(job)->shard->index == 0 && !maintenance_is_idle(maintenance))
        return maintenance_await(maintenance, session_waiter(session));
    TRY(hold_check_free(job, ticket, error));
    *stepp = hold_begin(job, ticket);
    return PS_OK;
}

void session_renew_hold(PsSession *session, uint64_t ticket)
{
    PsJob *job = session_job(session);
    if (!job)
        return;
    LOCK(job_mutex(job));
    hold_renew(job, ticket);
    if (maintenance_is(job_maintenance(job), ACTIVITY_STAGED, ticket))
        progress_note(); /* another shard is still at work, and those who wait here wait for that */
}

static PsStatus free_staged(void *succession, PsError *error)
{
    succession_free(succession);
    return PS_OK;
}

static void keep(void *freed_already)
{
}

PsStatus session_release_hold(PsSession *session, uint64_t ticket, PsError *error)
{
    id_uploads_give_up(session_id_uploads(session), ticket);
    PsJob *job = session_job(session);
    if (job && !session_has_background(session, free_staged)) {
        PsMaintenance *maintenance = job_maintenance(job);
        LOCK(job_mutex(job));
        if (!maintenance_is_held(maintenance, ticket))
            return PS_OK;
        maintenance_give_up_staging(maintenance);
        TRY(session_await_background_idle(session));
        if (maintenance_is(maintenance, ACTIVITY_STAGING, ticket))
            return maintenance_await(maintenance, session_waiter(session));
        PsSuccession *staged = maintenance_end_hold(maintenance);
        job_advance(job);
        if (!staged)
            return PS_OK;
        session_start_background(session, (PsWork){free_staged, staged, keep});
    }
    return job ? session_poll_background(session, free_staged, NULL, error) : PS_OK;
}
