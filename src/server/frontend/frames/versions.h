/* The handlers of the operations for versions and returning readers (follow.proto). */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_pin(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_rebind(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_follow(PsOperation *operation, const void *message, PsError *error);
