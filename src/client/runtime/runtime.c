/* How a thread waits for its client, and how PsOptions.interrupted ends that. */
#include "client/api/client.h"

#define INTERRUPT_PERIOD (50 * MILLISECOND)

static _Thread_local bool interrupted;

PsStatus client_check_interrupt(PsError *error)
{
    return interrupted ? error_set(error, PS_CANCELLED, "the wait was interrupted") : PS_OK;
}

static bool await_in_slices(PsClient *client, bool (*done)(const void *object), const void *object,
                            PsTime deadline)
{
    while (client->config.interrupted) {
        PsTime until = driver_now(&client->driver) + INTERRUPT_PERIOD;
        if (until >= deadline)
            break;
        if (driver_await(&client->driver, done, object, until))
            return true;
        pthread_mutex_unlock(&client->lock);
        interrupted = client->config.interrupted(client->config.userdata);
        pthread_mutex_lock(&client->lock);
        if (interrupted)
            return false;
    }
    return driver_await(&client->driver, done, object, deadline);
}

bool client_await(PsClient *client, bool (*done)(const void *object), const void *object, PsTime deadline)
{
    interrupted = false;
    if (done(object))
        return true;
    pool_block(&client->pool);
    bool holds = await_in_slices(client, done, object, deadline);
    pool_unblock(&client->pool);
    return holds;
}

static bool has_none_outstanding(const void *client)
{
    return !((const PsClient *)client)->n_outstanding;
}

static bool has_none_unfinished(const void *object)
{
    const PsClient *client = object;
    return client->n_unfinished == client->mail.n_standing;
}

PsStatus client_wait(PsClient *client, bool all, PsError *error)
{
    LOCK(&client->lock);
    mail_note_use(&client->mail);
    client_await(client, all ? has_none_unfinished : has_none_outstanding, client, NEVER);
    TRY(client_check_interrupt(error));
    if (client->first_failure.status == PS_OK)
        return PS_OK;
    *error = client->first_failure;
    client->first_failure.status = PS_OK;
    return error->status;
}
