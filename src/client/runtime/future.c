/* The ps_future_ functions. ledger.c makes futures and resolves them. */
#include "client/api/client.h"

static bool is_done(const void *future)
{
    return ((const PsFuture *)future)->done;
}

PsStatus future_wait(PsFuture *future, PsTime deadline, PsError *error)
{
    if (!future->done) {
        TRY(client_check(future->client, error));
        LOCK(&future->client->lock);
        if (!client_await(future->client, is_done, future, deadline))
            return PS_PENDING;
    }
    return future->status == PS_OK ? PS_OK : error_set(error, future->status, "%s", future->message);
}

static PsStatus wait_for(PsFuture *future, double timeout, PsError *error)
{
    REQUIRE(future);
    PsTime now = future->done ? 0 : driver_now(&future->client->driver);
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
    PsError error;
    if (!future || future->done || client_check(future->client, &error) != PS_OK)
        return;
    PsClient *client = future->client;
    LOCK(&client->lock);
    if (future->errand) {
        errand_cancel(future->errand, "was cancelled");
    } else if (future->call) {
        g_autofree char *what = call_describe(future->call);
        error_format(&error, PS_CANCELLED, "%s was cancelled", what);
        schedule_abort(&client->schedule, future->call, &error);
    }
    driver_hurry(&client->driver);
}

void ps_future_free(PsFuture *future)
{
    if (!future || --future->n_refs)
        return;
    g_free(future->message);
    g_free(future);
}
