/* The operations that change a living model, or look inside it. */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_hold(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_alter(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_erase(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_inspect(PsOperation *operation, const void *message, PsError *error);
