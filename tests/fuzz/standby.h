/* A standby for a fuzzed service, with no connection between them. */
#pragma once

#include "stage.h"

typedef struct PsStandby PsStandby;

PsStandby *standby_new(PsService *primary);
/* Hands it all that has changed. `damage` is pairs of bytes: how far to move on in the stream, and what to
 * write there. */
void standby_catch_up(PsStandby *standby, PsInput damage);
/* Frees it, and returns its service, which has taken over. That is NULL if it has refused damaged cuts. */
PsService *standby_take_over(PsStandby *standby);
