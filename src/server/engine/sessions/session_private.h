/* The inside of a session, for session.c, and for takeover.c, which has what a standby gets. */
#pragma once

#include "server/engine/sessions/session.h"

/* The item's first images are the session's own and its trainer's. */
#define FIRST_BINDING_IMAGE 2

struct PsSession {
    PsEngine *engine;
    char *job_name;
    PsJob *job;
    pthread_mutex_t *lock; /* NULL unless it is shared */
    PsCharge charge;
    PsLease lease;
    bool is_lasting; /* as in session_make_lasting() */
    bool is_attached, spreads, has_left;
    PsTime applying_since;
    PsBindings *bindings;
    PsTrainer *trainer;
    PsIdUploads uploads;
    PsSubscription *subscription;
    PsPins pins;
    PsAttempt attempt;
    GQueue started; /* of background work, the newest last; all the others are done */
};

extern const PsItemOps session_item_ops;
