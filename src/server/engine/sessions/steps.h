/* A session's steps and barriers. session.h says how to call an operation. */
#pragma once

#include "server/engine/sessions/session.h"

/* What a front end says for a client that does not count by itself. They are 0 for an observer, like the
 * job's step as of the session's last wait. */
int64_t session_steps(const PsSession *session);
int64_t session_barriers(const PsSession *session);
int64_t session_job_step(const PsSession *session);

/* Passes once a client that has finished `step` steps may read, which an observer always may. */
PsStatus session_await_step(PsSession *session, int64_t step, PsError *error);

PsStatus session_step(PsSession *session, const PsStep *step, PsError *error);
PsStatus session_barrier(PsSession *session, int64_t number, PsError *error);
PsStatus session_complete(PsSession *session, PsError *error);
/* With `waits`, it is PS_PENDING for as long as that drain lasts. */
PsStatus session_pause(PsSession *session, PsPause pause, bool waits);
/* `*statep` is a reference, or NULL. */
PsStatus session_progress(PsSession *session, int64_t step, uint32_t rank, int64_t *job_stepp,
                          GBytes **statep, PsError *error);

/* For an operation: locks the job until the end of the scope, and returns unless the session is one of its
 * trainers. */
#define LOCK_AS_TRAINER(session, error)    \
    TRY(session_check(session, error));    \
    LOCK(job_mutex(session_job(session))); \
    TRY(session_check_trainer(session, error))
