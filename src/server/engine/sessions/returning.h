/* A *returning reader* has opened its variables on another server, or in an earlier session, and goes on
 * here: a follower's reader, or an observer that recovers by itself. It is attached as it says hello, and
 * binds each variable again before it reads it. */
#pragma once

#include "server/engine/sessions/session.h"

/* Fails with PS_UNAVAILABLE unless that job can be read now. */
PsStatus returning_check_ready(PsEngine *engine, const char *job, PsError *error);
/* If the job is not ready after all, the session's lease is revoked, and the client comes again. */
void returning_attach(PsSession *session);
/* As ps.v1.Rebind. */
PsStatus returning_rebind(PsSession *session, uint32_t number, const char *name, size_t width,
                          size_t n_elements, PsDtype dtype, PsError *error);
