#include "common/base/spinner.h"

#define SPIN ((PsTime)500)
#define YIELD_AFTER ((PsTime)4) /* after this long, a spin yields the core to any other thread */
#define MAX_PENALTY 127

static void relax(void)
{
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

bool spinner_wait(PsSpinner *spinner, bool (*has_come)(void *object), void *object, PsTime timeout)
{
    if (has_come(object))
        return true;
    if (spinner->n_skips || timeout <= 0) {
        spinner->n_skips -= timeout > 0;
        return false;
    }
    for (PsTime began = g_get_monotonic_time(), spent = 0; spent < MIN(timeout, SPIN);
         spent = g_get_monotonic_time() - began) {
        if (has_come(object)) {
            spinner->penalty /= 2;
            return true;
        }
        if (spent < YIELD_AFTER)
            relax();
        else
            sched_yield();
    }
    spinner->n_skips = spinner->penalty;
    spinner->penalty = MIN(2 * spinner->penalty + 1, MAX_PENALTY);
    return false;
}
