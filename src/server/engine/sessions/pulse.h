/* What a session tells its client in answer to a ping, and when a call has timed out. Each function takes the
 * job's lock briefly, however many trainers there are. */
#pragma once

#include "server/engine/sessions/session.h"

/* What pending operations wait for, in words; "" if nothing. */
char *session_describe_wait(PsSession *session);
/* The ranks, as uint32_t, that have left its run. */
GArray *session_gone(PsSession *session);
/* As ps.v1.Pulse.progress. It is 0 while the client waits for a place in a run. */
uint64_t session_lengthy_progress(PsSession *session);
