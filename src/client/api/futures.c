/* The ps_future_ functions. */
#include "client/api/client.h"

static PsStatus wait_for(PsFuture *future, double timeout, PsError *error)
{
    REQUIRE(future);
    PsTime now = future->done ? 0 : runtime_now(future->runtime);
    return future_wait(future, time_after(now, time_from_seconds(timeout)), error);
}

PsStatus ps_future_wait(PsFuture *future, double timeout)
{
    PsError error;
    return api_return(wait_for(future, timeout, &error), &error);
}

bool ps_future_done(const PsFuture *future)
{
    return future && future->done;
}

void ps_future_cancel(PsFuture *future)
{
    if (future)
        future_cancel(future);
}

void ps_future_free(PsFuture *future)
{
    if (future)
        future_unref(future);
}
