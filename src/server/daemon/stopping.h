/* How the main thread ends a start of the service in good order. */
#pragma once

#include "server/daemon/loop.h"

/* For one of a pair that is to exit. Returns once it is no primary, or has failed to hand over. */
void stopping_hand_over(PsLoop *loop);
/* Carries out the stop that has been asked for (engine/jobs/stop.h). Returns whether psd is to exit. `saved`
 * says how the save went. */
bool stopping_stop(PsLoop *loop, PsError *saved);
/* Has the partner exit too. */
void stopping_dismiss_partner(PsLoop *loop);
/* Gives the last answers a moment to leave. */
void stopping_await_answers(const PsLoop *loop);
