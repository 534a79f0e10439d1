/* One client's dealings with one job. Every front end ends in the operations on a session: those of
 * joining.h, steps.h, variables.h, access.h and mail.h, and of checkpoint/operations.h. A front end owns the
 * session, and lets one thread at a time use it.
 *
 * No operation blocks. A front end makes *attempts* at one:
 *
 *     session_begin_attempt(session, waiter, id);
 *     status = session_read(session, ...);
 *     if (status == PS_PENDING)
 *         session_watch(session);      then keep the operation, and try again when the waiter is woken
 *
 * An operation that is pending has changed nothing that a second attempt would change again. (Background work
 * that it has started, such as a drop, is finished also if the operation is cancelled.) One that is done
 * may not be *answerable* yet: the step that closes a sync step is answered only once the workers have
 * applied that. The front end then keeps the answer, and asks session_await_answerable() in place of another
 * attempt. */
#pragma once

#include "server/base/background.h"
#include "server/engine/jobs/engine.h"
#include "server/engine/sessions/bindings.h"
#include "server/engine/sessions/id_upload.h"
#include "server/engine/sessions/trainer.h"

typedef struct PsSession PsSession;

PsStatus session_new(PsEngine *engine, const char *job, PsTime lease, PsSession **sessionp, PsError *error);
/* A trainer that has not left is lost. */
void session_free(PsSession *session);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsSession, session_free)

/* `cause` is NULL, or the PS_TRAINER_LOST, PS_RESTARTED or PS_STOPPED that the client got from another shard.
 */
void session_leave(PsSession *session, const PsError *cause);

/* Charges what its owner keeps for it, until it is freed. Any thread. */
void session_charge(PsSession *session, size_t bytes);

/* Its owner keeps it from call to call. So a standby gets it, from when it has found its job. Its owner then
 * holds the gate (base/replication.h) for all that it does with it. */
void session_make_lasting(PsSession *session);
/* The id of its item; 0 if it is none yet. */
uint64_t session_item_id(const PsSession *session);
/* Several threads take turns at the session under this lock. From now on it lets go of the lock while it
 * reads or updates many values, so that those threads work side by side. */
void session_share(PsSession *session, pthread_mutex_t *lock);

/* ---- Its lease. Any thread may call the first four. ---- */

/* The client has been heard from. */
void session_renew(PsSession *session);
/* How long ago the lease ran out; negative while it runs. */
PsTime session_overdue(const PsSession *session);
/* A drain may wait for it to pause until then. */
void session_expect_pause(PsSession *session, PsTime until);
/* Fails if its lease has been revoked. */
PsStatus session_check_lease(const PsSession *session, PsError *error);
/* For how long a client that has lost its connection is worth remembering. */
PsTime session_patience(const PsSession *session);

/* ---- Attempts ---- */

/* `id` is the same for all attempts at one operation, and tells it from the session's others. A session for
 * which this is never called has no waiter, and its owner takes PS_PENDING for a refusal. */
void session_begin_attempt(PsSession *session, PsWaiter *waiter, uint64_t id);
/* What the attempt has found out, beside its status. */
PsAttempt *session_attempt(PsSession *session);
/* After PS_PENDING: also wakes the waiter if the lease is revoked, if the trainer completes, or if a stop
 * begins, moves on or is called off. Once is enough until the waiter has been woken or cancelled. */
void session_watch(PsSession *session);
/* Passes once a finished operation may be answered. Begin a new attempt first. A failure is sent in place of
 * the kept answer. */
PsStatus session_await_answerable(PsSession *session, PsMilestone milestone, PsError *error);

/* ---- For the operations ---- */

PsEngine *session_engine(const PsSession *session);
const char *session_job_name(const PsSession *session);
PsLease *session_lease(PsSession *session);
PsWaiter *session_waiter(const PsSession *session);
PsBindings *session_bindings(const PsSession *session);
/* Call it before that binding is changed. */
void session_touch_binding(PsSession *session, uint32_t number);
PsIdUploads *session_id_uploads(PsSession *session);
/* The address of the session's pointer to its subscription, which is NULL while it has none. A subscription
 * is also in its job's list. */
PsSubscription **session_subscription(PsSession *session);
PsPins *session_pins(PsSession *session);
/* NULL unless it has found its job, and the server is a follower. */
PsMirror *session_mirror(const PsSession *session);

/* NULL until session_find_job() has found it. */
PsJob *session_job(const PsSession *session);
/* PS_NOT_FOUND if there is none and it is not to `create` one. */
PsStatus session_find_job(PsSession *session, bool create, PsError *error);

bool session_is_attached(const PsSession *session);
bool session_has_left(const PsSession *session);
/* The job is locked. `spreads` is as in PsAttach. */
void session_mark_attached(PsSession *session, bool spreads);
bool session_spreads_identity(const PsSession *session);
/* Fails if the lease is revoked, or the session is not attached. */
PsStatus session_check(const PsSession *session, PsError *error);

/* NULL until it has joined a run. */
PsTrainer *session_trainer(const PsSession *session);
void session_set_trainer(PsSession *session, PsTrainer *trainer);
/* Whether it is in a run: it has joined, has not completed, and its lease is not revoked. */
bool session_is_trainer(const PsSession *session);
/* Fails unless it is. That stays true for as long as the job is locked and the caller does not advance it. */
PsStatus session_check_trainer(const PsSession *session, PsError *error);
/* Since when it has been asking to join; NEVER if it is not. */
PsTime session_applying_since(const PsSession *session);
void session_set_applying(PsSession *session, bool is_applying);

/* What session_lend() has put aside. */
typedef struct {
    pthread_mutex_t *lock;
    PsAttempt attempt;
} PsLoan;

/* Lets the client's other lanes have the session, if it is shared. They may change its bindings meanwhile. */
PsLoan session_lend(PsSession *session);
void session_reclaim(PsSession *session, const PsLoan *loan);

/* Long work for the operation at hand, which is known by the attempt's id and by its function `run`:
 *
 *     if (!session_has_background(session, run)) {
 *         TRY(session_await_background_idle(session));
 *         session_start_background(session, (PsWork){run, ...});
 *     }
 *     return session_poll_background(session, run, NULL, error);
 *
 * A session runs one at a time, and keeps the last few outcomes that no operation has come back for. */
bool session_has_background(const PsSession *session, PsWorkFunction *run);
/* Whether the operation at hand has started any. */
bool session_has_any_background(const PsSession *session);
PsStatus session_await_background_idle(PsSession *session);
void session_start_background(PsSession *session, PsWork work);
/* Unless it is NULL, `*donep` gets the work that is done, for the caller to release. */
PsStatus session_poll_background(PsSession *session, PsWorkFunction *run, PsBackground **donep,
                                 PsError *error);
