/* The operations that move a job's state as a whole: checkpoints, backups, restores, exports and imports.
 * These are handlers for operations.c. */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_checkpoint(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_fetch(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_load(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_scan(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_replace(PsOperation *operation, const void *message, PsError *error);
