/* The operations that move a job's state as a whole: checkpoints, backups, restores, exports and imports. All
 * but the first are handlers for operations.c. */
#pragma once

#include "server/frontend/frames/operations.h"

/* For frames and unary calls alike. `*replyp` is a packed ps.v1.CheckpointReply. */
PsStatus transfer_serve_checkpoint(const PsEngine *engine, PsSession *session, PsRole role, int64_t step,
                                   const Ps__V1__CheckpointRequest *message, GBytes **replyp, PsError *error);

PsStatus transfer_checkpoint(PsOperation *operation, const void *message, PsError *error);
PsStatus transfer_fetch(PsOperation *operation, const void *message, PsError *error);
PsStatus transfer_load(PsOperation *operation, const void *message, PsError *error);
PsStatus transfer_scan(PsOperation *operation, const void *message, PsError *error);
PsStatus transfer_replace(PsOperation *operation, const void *message, PsError *error);
