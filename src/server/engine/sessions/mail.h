/* A session's dealings with the other trainers of its run. session.h says how to call an operation, and
 * mailbox.h explains mail ids, posts and takes. */
#pragma once

#include "server/engine/sessions/session.h"

/* These look at something of the run while the job is locked. `run` is NULL if there is none. */
typedef PsStatus (*PsRunViewer)(void *object, const PsRun *run, PsError *error);
typedef PsStatus (*PsDeliveryViewer)(void *object, const GQueue *envelopes, PsError *error);

/* A trainer waits until the run's version is above `after`, and with `all` until nobody is expected. */
PsStatus session_members(PsSession *session, int64_t after, bool all, PsRunViewer view, void *object,
                         PsError *error);

/* `name` is the recipient's, or "" if the envelope's rank says who that is. The sender is filled in. */
PsStatus session_post(PsSession *session, uint64_t mail_id, PsEnvelope envelope, const char *name,
                      PsError *error);
PsStatus session_post_block(PsSession *session, uint64_t mail_id, uint32_t block, const void *bytes,
                            size_t size, PsError *error);
PsStatus session_take(PsSession *session, uint64_t mail_id, PsEnvelope wanted, PsDeliveryViewer view,
                      void *object, PsError *error);
PsStatus session_take_block(PsSession *session, uint64_t mail_id, uint32_t block, void *bytes, size_t *sizep,
                            PsError *error);
PsStatus session_release(PsSession *session, uint64_t mail_id, bool undone, PsError *error);
/* Whether a call waits for this trainer to take it. */
bool session_is_called(PsSession *session);
PsStatus session_abort_step(PsSession *session, int64_t step, const char *reason, PsError *error);

typedef struct {
    PsSeries series;
    int64_t number; /* as this trainer counts them, from 1 */
    PsTerms terms;
    const void *values;
    size_t size;
} PsShare;

/* `values` has room for PS_MAX_COLLECTIVE bytes. */
PsStatus session_collect(PsSession *session, const PsShare *share, void *values, size_t *sizep,
                         PsError *error);
