/* How a standby makes a job and its sessions of the images that it has kept. Nothing else uses the engine
 * meanwhile. */
#pragma once

#include "server/engine/sessions/session.h"

/* The replica's objects for the parts are set. Whatever the outcome, call takeover_end() afterwards. It fails
 * with PS_PROTOCOL if the job itself is malformed. After any other failure the job is sound, but its run
 * lacks something. */
PsStatus takeover_begin(PsEngine *engine, PsJob *job, PsReplica *replica, PsError *error);
/* Hands the session that had this id to its front end, once. NULL if there is none. */
PsSession *takeover_claim_session(PsReplica *replica, uint64_t id);
/* Frees the sessions that nobody has claimed. */
void takeover_end(PsReplica *replica);
