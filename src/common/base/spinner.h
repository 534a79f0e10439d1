/* Waits for something by looking again and again, which is tens of microseconds faster than being woken.
 * Spinning only pays while the other side has a core of its own. So after a spin in vain the next waits do
 * not spin, and their number grows with each further spin in vain. Start from all zeros; one thread at a
 * time. */
#pragma once

#include "common/base/base.h"

typedef struct {
    unsigned n_skips; /* how many of the next waits do not spin */
    unsigned penalty; /* what `n_skips` becomes after the next spin in vain */
} PsSpinner;

/* Returns whether `has_come` held before it was time to sleep, or before `timeout`. */
bool spinner_wait(PsSpinner *spinner, bool (*has_come)(void *object), void *object, PsTime timeout);
