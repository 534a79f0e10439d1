/* The inside of a session, for the files that implement session.h. */
#pragma once

#include "server/engine/sessions/session.h"

typedef struct {
    PsPart *part;
    PsGradient *gradient; /* of a sync trainer, unless the part applies on arrival */
    uint64_t batch;       /* in which that gradient was last sent */
    bool filling;         /* this session holds the variable */
    uint32_t refused;     /* a bit for each lane whose last write failed */
    PsPart *opened;       /* the part that PsBound had, if it has been replaced since */
} PsBinding;

struct PsSession {
    PsEngine *engine;
    char *job_name;
    PsJob *job;             /* NULL until it is found */
    pthread_mutex_t *lock;  /* NULL unless it is shared */
    bool attached, spreads; /* the latter as in PsAttach */
    uint64_t ticket;        /* of its rolling back */
    PsPresence presence;
    bool left;
    PsCharge charge;
    GArray *bindings; /* by number */

    /* Of a trainer. It is in job->run for as long as it has joined, has not completed and is not ejected. */
    bool joined, completed;
    uint32_t rank;
    uint64_t run; /* its serial */
    PsMode mode;
    int64_t step;                   /* the highest that it has said is behind it */
    int64_t cleared;                /* reads need not wait up to this step */
    int64_t job_step;               /* as of then */
    int64_t barriers;               /* passed */
    int64_t first_rounds[N_SERIES]; /* that the run had passed when it joined */

    /* The gradients of its next step. */
    uint64_t batch; /* counts from 1 */
    GPtrArray *sent;
    bool spoiled;

    /* What it waits for. */
    bool pending;
    uint64_t n_changes_seen;
    PsTime applying_since; /* to join; NEVER if it is not */
    char *awaited_variable;
    bool awaits_members;
};

/* Returns PS_PENDING, and notes since when. The job is locked. */
PsStatus session_pend(PsSession *session);
/* Likewise, for a change that has happened already. */
PsStatus session_try_again(PsSession *session);

/* Fails if the session is ejected or its job does not exist. */
PsStatus session_check(const PsSession *session, PsError *error);
/* Fails unless it is in a run. The job is locked, if there is one. */
PsStatus session_check_trainer(const PsSession *session, PsError *error);

/* These three are in recovering.c, and expect the job to be locked. The first ends the run if its number is
 * `last` or lower, and passes once no run that has failed is left. */
PsStatus session_end_stale_run(PsSession *session, uint64_t last);
PsAttachment session_look(const PsSession *session);
/* Passes once the trainer may join or begin a run, or sets `*againp`. */
PsStatus session_prepare_run(PsSession *session, const PsAttach *attach, bool *againp, PsError *error);

/* Passes once a read may, for a client with so many steps behind it. */
PsStatus session_await_step(PsSession *session, int64_t step, PsError *error);

/* It follows a part that has been replaced. */
PsStatus session_binding(PsSession *session, uint32_t number, PsBinding **bindingp, PsError *error);
/* For a bound part that is discarded: PS_PENDING if it is being replaced, else the failure. */
PsStatus session_miss_part(PsSession *session, const PsPart *part, PsError *error);
void binding_clear(void *binding);

static inline bool session_is_sync(const PsSession *session)
{
    return session->joined && !session->completed && session->mode == MODE_SYNC;
}
