/* A client's beginning and end: ps_connect(), ps_recover(), ps_complete() and ps_close(). */
#include "client/api/attach.h"
#include "client/api/control.h"
#include "client/api/declare.h"
#include "client/api/shard_states.h"
#include "client/api/view.h"

static PsStatus close_mail(PsClient *client, bool all, PsError *error)
{
    LOCK(&client->runtime.lock);
    return mail_close(&client->mail, all, error);
}

static PsStatus connect_client(const PsOptions *options, PsClient **clientp, PsError *error)
{
    REQUIRE(clientp);
    PsClient *client = NULL;
    TRY(client_new(options, NULL, &client, error));
    if (client_join(client, error) != PS_OK) {
        client_free(client);
        return error->status;
    }
    *clientp = client;
    return PS_OK;
}

PsStatus ps_connect(const PsOptions *options, PsClient **clientp)
{
    PsError error;
    return api_return(connect_client(options, clientp, &error), &error);
}

static PsStatus recover(PsClient *client, PsRecovery recovery, PsError *error)
{
    TRY(client_check_may_wait(client, "ps_recover", error));
    if (recovery < PS_CONTINUE || recovery > PS_ROLL_BACK_IF_NEEDED)
        return error_set(error, PS_INVALID,
                         "recover with PS_CONTINUE or PS_ROLL_BACK, or PS_ROLL_BACK_IF_NEEDED");
    runtime_wait(&client->runtime, true, error);
    TRY(runtime_check_interrupt(error));
    /* A client that has made no call since a restart or a restore has yet to hear of it. */
    g_autoptr(GPtrArray) states = NULL;
    PsStatus status = shard_states_read(client, &states, error);
    if (client_check_fatal(client, &(PsError){0}) == PS_OK)
        return status;
    TRY(close_mail(client, true, error));
    g_autoptr(GArray) gone = client_start_afresh(client);
    if (client_rejoin(client, gone, recovery, error) == PS_OK && client_reopen(client, error) == PS_OK) {
        client_open_mail(client);
        return PS_OK;
    }
    LOCK(&client->runtime.lock);
    /* The next ps_recover() needs the ranks again. */
    g_array_append_vals(g_array_set_size(client->runtime.schedule.links[0]->gone, 0), gone->data, gone->len);
    schedule_leave(&client->runtime.schedule, error);
    return error->status;
}

PsStatus ps_recover(PsClient *client, PsRecovery recovery)
{
    PsError error;
    return api_return(recover(client, recovery, &error), &error);
}

static PsStatus tell_shards(PsClient *client, uint32_t first, uint32_t end, PsTime deadline, PsError *error)
{
    PsCall *call = call_new_control(OP_COMPLETE, first, end, NULL);
    call->deadline = deadline;
    return client_run(client, call, error);
}

static PsStatus complete(PsClient *client, PsError *error)
{
    TRY(client_check_may_wait(client, "ps_complete", error));
    TRY(close_mail(client, false, error));
    PsError earlier;
    PsStatus waited = runtime_wait(&client->runtime, false, &earlier);
    TRY(runtime_check_interrupt(error));
    PsTime deadline = client_deadline(client);
    /* Shard 0 comes last, since the next run may begin once shard 0 has heard from everybody. */
    TRY(WITHIN_VIEW(client, error,
                    tell_shards(client, 1, client->n_shards, deadline, error)
                        ?: tell_shards(client, 0, 1, deadline, error)));
    LOCK(&client->runtime.lock);
    bool forgot_step = schedule_holds_gradients(&client->runtime.schedule);
    client->runtime.schedule.is_trainer = false;
    client->completed = true;
    if (waited == PS_OK && forgot_step)
        return error_set(
            error, PS_MISUSE,
            "this trainer has completed, but no step followed its last gradients, so they were dropped; "
            "in a sync run, end each batch with a step");
    return waited == PS_OK ? PS_OK : error_pass(error, &earlier);
}

PsStatus ps_complete(PsClient *client)
{
    PsError error;
    return api_return(complete(client, &error), &error);
}

/* Fails the calls that an interrupted wait has left, and lets their callbacks and the handlers return. */
static void abandon(PsClient *client)
{
    LOCK(&client->runtime.lock);
    PsError error;
    error_format(&error, PS_CANCELLED, "the client was closed");
    schedule_leave(&client->runtime.schedule, &error);
    mail_drain(&client->mail);
}

PsStatus ps_close(PsClient *client)
{
    PsError error;
    if (!client)
        return PS_OK;
    if (client_check_may_wait(client, "ps_close", &error) != PS_OK)
        return api_return(error.status, &error);
    PsStatus status = close_mail(client, true, &error) ?: runtime_wait(&client->runtime, true, &error);
    abandon(client);
    client_free(client);
    return api_return(status, &error);
}
