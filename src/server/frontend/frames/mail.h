/* The operations by which trainers reach each other. These are handlers for operations.c. */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_members(PsOperation *operation, const void *unused, PsError *error);
PsStatus serve_post(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_post_block(PsOperation *operation, const void *unused, PsError *error);
PsStatus serve_take(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_take_block(PsOperation *operation, const void *unused, PsError *error);
PsStatus serve_release(PsOperation *operation, const void *unused, PsError *error);
PsStatus serve_abort_step(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_collect(PsOperation *operation, const void *message, PsError *error);
/* It does nothing. exchange.c runs it after the parked operations that could be answered. */
PsStatus serve_flush(PsOperation *operation, const void *unused, PsError *error);
