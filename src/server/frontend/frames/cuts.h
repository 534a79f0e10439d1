/* The handlers of a subscriber's operations (follow.proto). */
#pragma once

#include "server/frontend/frames/operation.h"

PsStatus serve_subscribe(PsOperation *operation, const void *message, PsError *error);
PsStatus serve_read_cut(PsOperation *operation, const void *message, PsError *error);
