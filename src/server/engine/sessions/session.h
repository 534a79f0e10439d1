/* One client's dealings with one job: the operations in which every front end ends. A front end owns the
 * session and lets one thread at a time use it.
 *
 * Nothing here blocks on another client. An operation that has to wait returns PS_PENDING, and the front end
 * keeps it, calls session_watch(), and tries it again when woken.
 *
 * session.c has its life and its waits; joining.c, recovering.c, steps.c, variables.c, altering.c,
 * access.c and checkpoints.c have the operations. mail.h has those between trainers. */
#pragma once

#include "server/checkpoint/checkpointer.h"
#include "server/engine/jobs/engine.h"

typedef struct PsSession PsSession;

PsStatus session_new(PsEngine *engine, const char *job, PsTime lease, PsSession **sessionp, PsError *error);
/* A trainer that has not left is lost. No waiter may be watching. */
void session_free(PsSession *session);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsSession, session_free)

/* Several threads take turns at the session under this lock. From now on it lets go of the lock while it
 * reads or updates many values, so that those threads work side by side. */
void session_share(PsSession *session, pthread_mutex_t *lock);

/* The client has been heard from. Any thread may call this one. */
void session_renew(PsSession *session);
/* For how long it has not been, beyond its lease. Any thread may call this one. */
PsTime session_overdue(const PsSession *session);
/* For how long a client that has lost its connection is worth remembering. */
PsTime session_patience(const PsSession *session);
/* A drain may wait for it to pause until then. Any thread may call this one. */
void session_expect_pause(PsSession *session, PsTime until);
/* As ps.v1.Pulse.progress. It is 0 while the client waits for a place in a run. */
uint64_t session_lengthy_progress(const PsSession *session);
/* Fails if the client has been ejected. */
PsStatus session_check_welcome(const PsSession *session, PsError *error);

/* Wakes the waiter, once, when the operations that were pending since the last watch may have a chance. */
void session_watch(PsSession *session, PsWaiter *waiter);
void session_unwatch(PsSession *session, PsWaiter *waiter);
/* For a front end with a condition of its own, in attached sessions: the first returns PS_PENDING, and the
 * second wakes all who wait in the job. */
PsStatus session_await_change(PsSession *session);
void session_announce_change(PsSession *session);
/* What pending operations wait for, in words; "" if nothing. */
char *session_describe_wait(PsSession *session);

/* ---- Joining and leaving ---- */

/* As ps.v1.Attach and ps.v1.Attachment. */
typedef struct {
    uint64_t identity;
    bool create;
    const PsRules *rules; /* NULL for an observer */
    int64_t rank;
    bool follows; /* `run` is shard 0's choice */
    uint64_t run;
    int64_t step;
    const uint32_t *gone;
    size_t n_gone;
    bool recovers;
    bool look;
    PsRunOrigin origin;
    uint64_t generation, ended;
    bool only_reads;  /* it gives no identity to a job that has none */
    const char *name; /* NULL or "" for the default */
    bool opened;
    bool spreads; /* it gives the identity to every shard before it opens a variable */
} PsAttach;

typedef struct {
    uint64_t identity;
    bool trained;
    int64_t step;
    uint64_t run;
    int32_t rank;
    int64_t first_step;
    int64_t barriers;
    bool restarted, opened;
    PsRunOrigin origin;
    uint64_t generation, loaded;
    bool running, was_sync, lacks_step, again;
} PsAttachment;

PsStatus session_attach(PsSession *session, const PsAttach *attach, PsAttachment *attachment, PsError *error);
PsStatus session_complete(PsSession *session, PsError *error);
/* `cause` is NULL, or the PS_TRAINER_LOST, PS_RESTARTED or PS_STOPPED that the client got from another shard.
 */
void session_leave(PsSession *session, const PsError *cause);

/* Whether it is in a run: it has joined, and has neither completed nor been ejected. */
bool session_is_trainer(const PsSession *session);
/* The ranks, as uint32_t, that have left its run. */
GArray *session_gone(PsSession *session);

/* ---- Steps ----
 *
 * A trainer's operations say how many steps it has behind it. That tells the shard that it has nothing more
 * for those, even if it never heard of them. */

/* What a front end says for a client that does not count by itself. */
int64_t session_steps(const PsSession *session);
int64_t session_barriers(const PsSession *session);
/* The job's step, as of this session's last wait. */
int64_t session_job_step(const PsSession *session);

typedef struct {
    int64_t step; /* behind it, so this is number step + 1 */
    bool skip;
    double weight;
    GBytes *state; /* or NULL */
} PsStep;

PsStatus session_step(PsSession *session, const PsStep *step, PsError *error);
PsStatus session_barrier(PsSession *session, int64_t number, PsError *error);
/* With `waits`, it is PS_PENDING for as long as that drain lasts. */
PsStatus session_pause(PsSession *session, PsPause pause, bool waits);
/* `*statep` is a reference, or NULL. */
PsStatus session_progress(PsSession *session, int64_t step, uint32_t rank, int64_t *job_stepp,
                          GBytes **statep, PsError *error);

/* ---- Variables ----
 *
 * The client chooses a number for each variable, by which it names the variable from then on. */

typedef struct {
    PsPart *part; /* valid until the number is declared or opened again, also if the variable is altered */
    uint64_t token;
    bool created, held;
} PsBound;

/* See catalog.h for `hold` and `token`. */
PsStatus session_declare(PsSession *session, uint32_t number, const PsDefinition *definition, bool hold,
                         uint64_t token, PsBound *bound, PsError *error);
PsStatus session_open(PsSession *session, uint32_t number, const char *name, uint64_t token, PsBound *bound,
                      PsError *error);
void session_abandon(PsSession *session, uint32_t number);
/* Gives the variable the optimizer of `change`, with its reduction, scale and `on_arrival`. A `trial` changes
 * nothing, and fails if the alteration would. */
PsStatus session_alter(PsSession *session, uint32_t variable, int64_t step, const PsSpec *change, bool trial,
                       PsError *error);
/* Having no such variable is no failure. */
PsStatus session_drop(PsSession *session, const char *name, PsError *error);
/* As catalog_list(). */
PsStatus session_list(PsSession *session, const char *after, size_t limit, GPtrArray **partsp,
                      PsError *error);

/* ---- Values ---- */

/* One block, or some rows. */
typedef struct {
    uint32_t variable;
    int64_t step;
    bool rows;
    uint32_t block;
    const int64_t *ids; /* distinct, for a write */
    size_t n_ids;
    uint32_t lane;
    bool continues; /* the call of this lane's previous write to the variable, and fails if that did */
    bool float32;   /* a read that makes sense of no other dtype */
    bool finite;    /* a write of float32 that is refused for a NaN or an infinity, also by plain storage */
    bool zeros;     /* a read of rows: as in table_read(), like `found` */
    uint8_t *found;
    bool removes; /* an assignment of no values that deletes the rows */
} PsAccess;

/* `*sizep` is the room at `values`, and becomes the size of what was read. */
PsStatus session_read(PsSession *session, const PsAccess *access, void *values, size_t *sizep,
                      PsError *error);
/* May spoil the gradient's buffer. */
PsStatus session_send(PsSession *session, const PsAccess *access, float *gradient, size_t size,
                      PsError *error);
PsStatus session_assign(PsSession *session, const PsAccess *access, const void *values, size_t size,
                        PsError *error);
PsStatus session_tune(PsSession *session, uint32_t variable, int64_t step, const char *settings,
                      PsError *error);

/* An observer's write of values and optimizer state, for a restore or an import. */
PsStatus session_load(PsSession *session, uint32_t variable, const PsBatch *batch, PsError *error);
/* An observer's read of one block, or of at most `limit` rows; see table_scan() for their position. Free the
 * batch with g_free(). */
PsStatus session_scan(PsSession *session, uint32_t variable, uint32_t *positionp, size_t limit,
                      PsBatch **batchp, PsError *error);

/* Fails as a write of this block would for a NaN or an infinity. A front end that has several blocks in one
 * request checks all before it writes any. */
PsStatus session_check_block(const PsPart *part, uint32_t block, const float *values, PsError *error);

/* A gradient was refused before it came this far, so the trainer's step is skipped, unless the
 * variable applies on arrival. */
void session_refuse(PsSession *session, const PsAccess *access);

/* ---- The job as a whole ---- */

/* PHASE_LIST sets `*listingp` to an array of PsCheckpointInfo, if there is a job. */
PsStatus session_checkpoint(PsSession *session, int64_t step, PsCheckpointRequest *request, GArray **listingp,
                            PsError *error);
/* Reads from a checkpoint's manifest or data file. `*sizep` is the room, and becomes what was read. */
PsStatus session_fetch(PsSession *session, uint64_t id, bool manifest, uint64_t offset, void *bytes,
                       size_t *sizep, PsError *error);
/* Empties the job. Until it is finished, only this session can attach to it. */
PsStatus session_begin_replacing(PsSession *session, uint64_t identity, PsError *error);
/* Sets one rank's state; or, without a state, sets the step and finishes. */
PsStatus session_replace(PsSession *session, uint32_t rank, GBytes *state, int64_t step, PsError *error);
