#include "server/daemon/timekeeper.h"

#include "common/base/thread.h"
#include "server/frontend/service.h"

static PsClock kept;

static G_NORETURN void *keep_time(void *unused)
{
    for (;;) {
        g_usleep(TICK);
        clock_advance(&kept, TICK);
    }
}

PsStatus timekeeper_start(PsError *error)
{
    pthread_t thread;
    if (!thread_start(&thread, "psd-time", keep_time, NULL))
        return error_set(error, PS_EXHAUSTED, "the system refused a thread");
    pthread_detach(thread);
    return PS_OK;
}

PsClock *timekeeper_clock(void)
{
    return &kept;
}
