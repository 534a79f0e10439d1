#include "server/engine/sessions/steps.h"

int64_t session_steps(const PsSession *session)
{
    return session_trainer(session) ? trainer_steps(session_trainer(session)) : 0;
}

int64_t session_barriers(const PsSession *session)
{
    return session_trainer(session) ? trainer_barriers(session_trainer(session)) : 0;
}

int64_t session_job_step(const PsSession *session)
{
    const PsTrainer *trainer = session_trainer(session);
    return trainer ? trainer_job_step(trainer) : 0;
}

PsStatus session_await_step(PsSession *session, int64_t step, PsError *error)
{
    PsTrainer *trainer = session_trainer(session);
    return trainer ? trainer_await_step(trainer, step, session_attempt(session), error) : PS_OK;
}

PsStatus session_step(PsSession *session, const PsStep *step, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    return trainer_step(session_trainer(session), step, session_attempt(session), error);
}

PsStatus session_barrier(PsSession *session, int64_t number, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    return trainer_barrier(session_trainer(session), number, session_attempt(session), error);
}

PsStatus session_complete(PsSession *session, PsError *error)
{
    LOCK_AS_TRAINER(session, error);
    trainer_complete(session_trainer(session), session_attempt(session));
    return PS_OK;
}

PsStatus session_pause(PsSession *session, PsPause pause, bool waits)
{
    if (!session_trainer(session))
        return PS_OK;
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    if (!session_is_trainer(session) || !pause.drain || pause.drain != session_engine(session)->stop.drain)
        return PS_OK;
    run_note_pause(job_run(job), trainer_rank(session_trainer(session)), pause);
    return waits ? PS_PENDING : PS_OK; /* session_watch() sees the end of the drain */
}

PsStatus session_progress(PsSession *session, int64_t step, uint32_t rank, int64_t *job_stepp,
                          GBytes **statep, PsError *error)
{
    TRY(session_check(session, error));
    TRY(session_await_step(session, step, error));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    GBytes *state = g_hash_table_lookup(stepper_states(job_stepper(job)), GUINT_TO_POINTER(rank));
    *statep = state ? g_bytes_ref(state) : NULL;
    *job_stepp = job_step(job);
    return PS_OK;
}
