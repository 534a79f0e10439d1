/* A subscriber's operations. It need not attach, so a restore costs it only the cut that it is reading. */
#pragma once

#include "server/engine/sessions/session.h"

/* As ps.v1.Subscribe. */
typedef struct {
    PsEpoch base;
    int64_t step;
    PsShard share;
    char *const *whole;
    size_t n_whole;
    const char *follower;
} PsSubscribing;

/* Passes once the session's subscription has the new cut. */
PsStatus session_subscribe(PsSession *session, const PsSubscribing *request, PsSubscription **subscriptionp,
                           PsError *error);
/* Fails unless the session's subscription has the cut of the epoch with that stamp. */
PsStatus session_find_cut(PsSession *session, uint32_t stamp, PsSubscription **subscriptionp, PsError *error);
