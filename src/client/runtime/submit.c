/* Keeps count of a client's calls from their beginning to their end: the bound on queued bytes, what
 * ps_wait() waits for and reports, futures and callbacks. */
#include "client/api/client.h"

/* ---- The end of a call ---- */

void client_note_failure(PsClient *client, const PsError *error)
{
    if (client->first_failure.status == PS_OK)
        client->first_failure = *error;
}

static void count_down(PsClient *client, bool counted)
{
    client->n_unfinished--;
    client->n_outstanding -= counted;
    if (!client->n_outstanding)
        driver_notify(&client->driver);
}

static void resolve(PsFuture *future)
{
    count_down(future->client, future->counted);
    driver_notify(&future->client->driver);
    future->done = true;
    ps_future_free(future);
}

static void run_callback(void *object)
{
    PsFuture *future = object;
    pthread_mutex_unlock(&future->client->lock);
    future->callback(future->status, future->message ?: "", future->userdata);
    pthread_mutex_lock(&future->client->lock);
    resolve(future);
}

static void conclude(PsClient *client, PsFuture *future, bool counted, const PsError *error)
{
    if (error && counted)
        client_note_failure(client, error);
    if (!future) {
        count_down(client, counted);
        return;
    }
    future->call = NULL;
    future->errand = NULL;
    future->chore = (PsChore){run_callback, future};
    future->status = error ? error->status : PS_OK;
    future->message = error ? g_strdup(error->message) : NULL;
    if (future->callback)
        pool_push(&client->pool, &future->chore);
    else
        resolve(future);
}

void client_end_task(PsFuture *future, const PsError *error)
{
    conclude(future->client, future, future->counted, error);
}

void client_take_report(void *object, PsCall *call, const PsError *error)
{
    PsClient *client = object;
    if (call->errand) {
        errand_hear(call->errand, g_steal_pointer(&call->answer), error);
        return;
    }
    if (client->n_queued >= client->config.max_queued)
        driver_notify(&client->driver);
    client->n_queued -= call->weight;
    if (!error)
        call_deliver(call);
    conclude(client, call->future, call->counted, error);
}

void client_refuse(PsClient *client, const PsVariable *gradient_of, const PsError *error)
{
    LOCK(&client->lock);
    client_note_failure(client, error);
    if (gradient_of)
        schedule_spoil(&client->schedule, gradient_of);
}

/* ---- Its beginning ---- */

static void count_up(PsClient *client, bool counted)
{
    client->n_unfinished++;
    client->n_outstanding += counted;
}

static PsFuture *new_future(PsClient *client, const PsCallOptions *options)
{
    PsFuture *future = g_new(PsFuture, 1);
    *future = (PsFuture){.n_refs = options->future ? 2 : 1,
                         .client = client,
                         .counted = !options->detached,
                         .callback = options->callback,
                         .userdata = options->userdata};
    if (options->future)
        *options->future = future;
    return future;
}

PsFuture *client_begin_task(PsClient *client, const PsCallOptions *options)
{
    count_up(client, !options->detached);
    return new_future(client, options);
}

static bool has_room(const void *object)
{
    const PsClient *client = object;
    return client->n_queued < client->config.max_queued;
}

static size_t size_on_wire(const PsCall *call)
{
    const PsVariable *variable = call->variable;
    if (!ops[call->op].data)
        return sizeof(PsRecord);
    size_t n_elements =
        call->plan ? call->plan->starts[variable->client->n_shards] * variable->width : variable->n_elements;
    return sizeof(PsRecord) + n_elements * variable->element_size;
}

static PsStatus check_start(PsClient *client, const PsCall *call, PsError *error)
{
    if (!call->loose && !has_room(client) && !client_await(client, has_room, client, call->deadline))
        return client_check_interrupt(error)
                   ?: error_set(error, PS_TIMEOUT,
                                "timed out behind earlier calls, which fill PS_MAX_QUEUED");
    if (client->schedule.fate.status != PS_OK)
        return (*error = client->schedule.fate).status;
    if (call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE)
        return client_check_trainer(client, ops[call->op].name, error);
    return PS_OK;
}

PsStatus client_start(PsClient *client, PsCall *call, const PsCallOptions *options, PsTime now,
                      PsError *error)
{
    LOCK(&client->lock);
    if (check_start(client, call, error) != PS_OK) {
        call_free(call);
        return error->status;
    }
    call->counted = !options->detached;
    count_up(client, call->counted);
    if (options->future || options->callback) {
        call->future = new_future(client, options);
        call->future->call = call;
    }
    if (call->counted)
        mail_note_use(&client->mail);
    client->n_queued += call->weight;
    size_t size = size_on_wire(call);
    schedule_submit(&client->schedule, call);
    driver_submitted(&client->driver, now, size, options->callback != NULL);
    return PS_OK;
}

PsStatus client_submit(PsClient *client, PsCall *call, const PsCallOptions *options, PsError *error)
{
    PsTime now = driver_now(&client->driver);
    call->timeout = client_timeout(client, options->timeout);
    call->deadline = time_after(now, call->timeout);
    return client_start(client, call, options, now, error);
}
