/* A clock with a thread of its own, for the spill directory.
 *
 * The engine's clock stands still while the main thread loads, saves, or waits for a thread to end. Any of
 * those may need room in a cache, which has to give up a fetch whose call has gone once its time is over. */
#pragma once

#include "common/base/error.h"
#include "server/base/clock.h"

/* Once. The clock then runs until the process ends. */
PsStatus timekeeper_start(PsError *error);
PsClock *timekeeper_clock(void);
