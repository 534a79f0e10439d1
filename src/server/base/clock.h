/* The time as the engine knows it. Only its owner moves it on, a tick at a time, so a simulation can run it
 * and a server that stood still holds that against nobody. Any thread may read it. */
#pragma once

#include "server/base/waiting.h"

typedef struct {
    _Atomic PsTime now;
    /* Optional, and set before the first job: a finer time, which measures waits and decides nothing. */
    PsTime (*stopwatch)(void);
    PsWaitQueue alarms;
} PsClock;

static inline void clock_advance(PsClock *clock, PsTime elapsed)
{
    clock->now += elapsed;
    wait_queue_wake_up_to(&clock->alarms, clock->now);
}

/* Returns PS_PENDING, and wakes the waiter at the first tick that is at least so far ahead. */
static inline PsStatus clock_await(PsClock *clock, PsTime delay, PsWaiter *waiter)
{
    return wait_queue_add(&clock->alarms, waiter, clock->now + delay);
}

static inline PsTime clock_read_stopwatch(const PsClock *clock)
{
    return clock->stopwatch ? clock->stopwatch() : clock->now;
}
