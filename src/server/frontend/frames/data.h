/* The operations that carry tensors: gets, sends and assignments, of blocks and of rows. A handler for
 * operations.c. */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_data(PsOperation *operation, const void *unused, PsError *error);
