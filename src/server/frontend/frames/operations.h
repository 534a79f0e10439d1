/* What each kind of record asks of the engine, and what it is answered: the table of handlers. */
#pragma once

#include "server/frontend/frames/operation.h"

/* Runs an operation that has a slot, or a ping. After PS_PENDING, run it again later. */
PsStatus operation_run(PsOperation *operation, PsError *error);
