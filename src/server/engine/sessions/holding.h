/* A session's operations on a hold (jobs/hold.h) for an alteration or an erasure. They need no attachment.
 * session.h says how to call an operation. */
#pragma once

#include "server/engine/sessions/session.h"

/* Follows the trainer's last step, and then sets `*stepp` to the job's. Shard 0 waits until the job is free,
 * so that clients take turns there; the other shards answer PS_BUSY. */
PsStatus session_hold(PsSession *session, uint64_t ticket, int64_t *stepp, PsError *error);
void session_renew_hold(PsSession *session, uint64_t ticket);
/* Also gives up an alteration that is not committed, and passes once its memory is free. */
PsStatus session_release_hold(PsSession *session, uint64_t ticket, PsError *error);
