/* Waits for something by looking again and again, which is tens of microseconds faster than being woken. That
 * only pays while the peer has a core of its own, so after a spin in vain the next waits are not spun, and
 * ever more of them. Start from all zeros; one thread at a time. */
#pragma once

#include "common/base/base.h"

typedef struct {
    unsigned n_skips; /* waits that are yet to be left out */
    unsigned penalty; /* how many that is after the next spin in vain */
} PsSpinner;

/* Returns whether `has_come` held before it was time to sleep, or before `timeout`. */
bool spinner_wait(PsSpinner *spinner, bool (*has_come)(void *object), void *object, PsTime timeout);
