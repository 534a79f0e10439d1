/* A session's operations on its job as a whole: checkpoints, and replacing the job with what a client brings.
 * They need no attachment, since they also mend a job that nobody can attach to. sessions/session.h says how
 * to call an operation. */
#pragma once

#include "server/checkpoint/checkpoints.h"
#include "server/engine/sessions/session.h"

/* PHASE_LIST sets `*listp` to an array of PsCheckpointInfo, if there is a job. */
PsStatus session_checkpoint(PsSession *session, PsCheckpoints *checkpoints, int64_t step,
                            PsCheckpointRequest *request, GArray **listp, PsError *error);

typedef struct {
    uint64_t id;
    bool manifest; /* or else the data file */
    uint64_t offset;
} PsFetch;

/* Reads from a checkpoint's file. `*sizep` is the room, and becomes what was read. */
PsStatus session_fetch(PsSession *session, PsCheckpoints *checkpoints, PsFetch fetch, void *bytes,
                       size_t *sizep, PsError *error);
/* The same for no session: makes the work that reads at most `size` bytes. fetch_finish() takes it once it is
 * done. */
PsStatus fetch_prepare(const PsJobFiles *files, PsFetch fetch, size_t size, PsWork *work, PsError *error);
void fetch_finish(const PsBackground *done, void *bytes, size_t *sizep);

/* Empties the job. Until it is finished, only this session can attach to it. */
PsStatus session_begin_replacing(PsSession *session, PsCheckpoints *checkpoints, uint64_t identity,
                                 PsError *error);
/* Sets one rank's state; or, without a state, sets the step and finishes. */
PsStatus session_replace(PsSession *session, uint32_t rank, GBytes *state, int64_t step, PsError *error);
