/* Whether a client is still there, and whether it is still welcome. It lies inside the client's session; runs
 * and catalogs point to it while the job is locked, and the session's own thread reads it without the lock.
 */
#pragma once

#include "common/base/error.h"

typedef struct {
    _Atomic PsTime heard_at;
    PsTime lease;
    _Atomic PsTime pauses_until; /* a drain waits for this client until then; 0 if it cannot pause */
    GList node;                  /* among those attached to the job */
    atomic_bool ejected;
    PsError fate; /* written once, before `ejected` is set */
} PsPresence;

static inline bool presence_has_lapsed(const PsPresence *presence, PsTime now)
{
    return now - presence->heard_at > presence->lease;
}

/* From now on, all of the client's operations fail with this error. */
static inline void presence_eject(PsPresence *presence, const PsError *fate)
{
    if (presence->ejected)
        return;
    presence->fate = *fate;
    presence->ejected = true;
}

static inline PsStatus presence_check(const PsPresence *presence, PsError *error)
{
    if (G_LIKELY(!presence->ejected))
        return PS_OK;
    *error = presence->fate;
    return error->status;
}
