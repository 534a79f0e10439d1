#include "client/api/checkpoint.h"

#include "common/base/thread.h"

#define RENEWAL (3 * SECOND)             /* of the shards' holds, which last ten */
#define MAX_BACK_OFF (200 * MILLISECOND) /* before asking again, when another checkpoint is under way */

/* A checkpoint that is being taken. */
typedef struct {
    PsClient *client;
    Ps__V1__CheckpointRequest request;
    char name[MAX_NAME + 1];
    PsTime began, timeout, deadline;
    bool patient; /* as in PsCall; otherwise the deadline is for all phases together */
    PsQuestion prepared;
    PsFuture *future;
    bool periodic;
} PsTaking;

static PsCall *call_for(const PsClient *client, const Ps__V1__CheckpointRequest *request)
{
    return call_new_control(OP_CHECKPOINT, 0, client->n_shards, request);
}

PsStatus checkpoint_ask(PsClient *client, Ps__V1__CheckpointRequest__Phase phase, uint64_t id,
                        GPtrArray **repliesp, PsError *error)
{
    Ps__V1__CheckpointRequest request = PS__V1__CHECKPOINT_REQUEST__INIT;
    request.phase = phase;
    request.id = id;
    request.ticket = random_identity();
    return client_ask(client, call_for(client, &request), client_deadline(client),
                      &ps__v1__checkpoint_reply__descriptor, repliesp, error);
}

static PsCall *call_of_phase(PsTaking *taking, Ps__V1__CheckpointRequest__Phase phase)
{
    taking->request.phase = phase;
    PsCall *call = call_for(taking->client, &taking->request);
    call->timeout = taking->timeout;
    call->patient = taking->patient;
    return call;
}

static PsTime deadline_of_phase(const PsTaking *taking)
{
    return taking->patient ? time_after(driver_now(&taking->client->driver), taking->timeout)
                           : taking->deadline;
}

static PsStatus run_phase(PsTaking *taking, Ps__V1__CheckpointRequest__Phase phase, PsError *error)
{
    return client_run(taking->client, call_of_phase(taking, phase), deadline_of_phase(taking), error);
}

/* For a phase that the shards can do without, if one of them does not answer. */
static void try_phase(PsTaking *taking, Ps__V1__CheckpointRequest__Phase phase)
{
    PsCall *call = call_of_phase(taking, phase);
    call->timeout = SECOND;
    call->patient = false;
    client_run(taking->client, call, driver_now(&taking->client->driver) + SECOND, &(PsError){0});
}

/* Prepares in the caller's thread, so that the checkpoint has its place among the caller's calls. */
static PsStatus begin(PsTaking *taking, PsClient *client, const char *name, double timeout, PsError *error)
{
    *taking = (PsTaking){client, PS__V1__CHECKPOINT_REQUEST__INIT};
    if (name)
        TRY(text_check_name("checkpoint", name, error));
    g_strlcpy(taking->request.name = taking->name, name ?: "", sizeof taking->name);
    taking->request.ticket = random_identity();
    taking->timeout = client_timeout(client, timeout);
    taking->patient = timeout == 0;
    taking->began = driver_now(&client->driver);
    taking->deadline = time_after(taking->began, taking->timeout);
    return client_pose(client, call_of_phase(taking, PHASE(PREPARE)), taking->deadline, &taking->prepared,
                       error);
}

static PsStatus save_and_commit(PsTaking *taking, PsError *error)
{
    /* A shard answers when it has applied this trainer's last step, and the others wait for that. */
    PsFuture *prepared = taking->prepared.future;
    while (future_wait(prepared, driver_now(&taking->client->driver) + RENEWAL, error) == PS_PENDING) {
        if (client_check_interrupt(error) == PS_OK)
            try_phase(taking, PHASE(HOLD));
        if (client_check_interrupt(error) != PS_OK)
            ps_future_cancel(prepared);
    }
    taking->request.step = 0; /* an earlier attempt's may be from before a restore */
    taking->request.mixed = false;
    g_autoptr(GPtrArray) replies = NULL;
    TRY(client_hear(taking->client, &taking->prepared, &ps__v1__checkpoint_reply__descriptor, &replies,
                    error));
    for (size_t shard = 0; shard < replies->len; shard++) {
        const Ps__V1__CheckpointReply *reply = replies->pdata[shard];
        taking->request.id = MAX(taking->request.id, reply->id);
        taking->request.step = MAX(taking->request.step, reply->step);
        taking->request.committed = MAX(taking->request.committed, reply->committed);
        taking->request.mixed |=
            reply->loaded != ((const Ps__V1__CheckpointReply *)replies->pdata[0])->loaded;
    }
    taking->request.discard = true;
    TRY(run_phase(taking, PHASE(SAVE), error));
    taking->request.discard = false; /* from here on, it may count */
    return run_phase(taking, PHASE(COMMIT), error);
}

static bool never(const void *unused)
{
    return false;
}

/* A random while, so that two clients do not keep meeting. Returns whether to try again. */
static bool back_off(PsTaking *taking, PsError *error)
{
    PsClient *client = taking->client;
    PsTime until = driver_now(&client->driver) + g_random_int_range(MAX_BACK_OFF / 10, MAX_BACK_OFF);
    LOCK(&client->lock);
    for (uint32_t shard = 0; taking->patient && shard < client->n_shards; shard++) {
        PsLink *link = &client->schedule.links[shard];
        taking->deadline = MAX(taking->deadline, time_after(link->progress_at, taking->timeout));
        link_probe(link);
    }
    if (until >= taking->deadline)
        return false;
    client_await(client, never, NULL, until);
    return client_check_interrupt(error) == PS_OK;
}

static PsStatus finish(PsTaking *taking, PsError *error)
{
    PsClient *client = taking->client;
    while (save_and_commit(taking, error) != PS_OK) {
        try_phase(taking, PHASE(ABORT)); /* else the hold lapses, and the next save removes what is left */
        if (error->status != PS_BUSY || !back_off(taking, error))
            return error->status;
        PsCall *call = call_of_phase(taking, PHASE(PREPARE));
        call->loose = true;
        TRY(client_pose(client, call, deadline_of_phase(taking), &taking->prepared, error));
    }
    return PS_OK;
}

PsStatus checkpoint_take(PsClient *client, const char *name, uint64_t *idp, PsError *error)
{
    PsTaking taking;
    TRY(begin(&taking, client, name, 0, error));
    TRY(finish(&taking, error));
    *idp = taking.request.id;
    return PS_OK;
}

static void end_periodic(PsClient *client, PsStatus status, const PsError *error)
{
    if (status != PS_OK)
        client_refuse(client, NULL, error);
    LOCK(&client->lock);
    client->checkpointing = false;
}

static bool is_due(const PsClient *client, int64_t step, PsTime now)
{
    int64_t every = client->config.checkpoint_steps;
    return (every && step / every > client->checkpoint_step / every) ||
           now - client->checkpoint_time >= client->config.checkpoint_interval;
}

/* Periodic checkpoints that follow each other without a gap would keep out all others. */
static void leave_gap(const PsTaking *taking)
{
    PsClient *client = taking->client;
    PsTime now = driver_now(&client->driver);
    LOCK(&client->lock);
    if (is_due(client, client->schedule.step, now))
        client_await(client, never, NULL, now + MIN((now - taking->began) / 4, MAX_BACK_OFF));
}

static void *finish_in_background(void *object)
{
    g_autofree PsTaking *taking = object;
    PsError error;
    PsStatus status = finish(taking, &error);
    if (taking->periodic) {
        leave_gap(taking);
        end_periodic(taking->client, status, &error);
    }
    LOCK(&taking->client->lock);
    client_end_task(taking->future, status == PS_OK ? NULL : &error);
    return NULL;
}

static PsStatus start(PsClient *client, const char *name, const PsCallOptions *options, bool periodic,
                      PsError *error)
{
    g_autofree PsTaking *taking = g_new(PsTaking, 1);
    TRY(begin(taking, client, name, options->timeout, error));
    taking->periodic = periodic;
    {
        LOCK(&client->lock);
        taking->future = client_begin_task(client, options);
    }
    pthread_t thread;
    if (thread_start(&thread, "ps-checkpoint", finish_in_background, taking))
        pthread_detach(thread);
    else
        finish_in_background(taking);
    taking = NULL;
    return PS_OK;
}

PsStatus ps_checkpoint(PsClient *client, const char *name, const PsCallOptions *given)
{
    PsError error;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    if (client_check(client, &error) != PS_OK)
        return api_return(error.status, &error);
    PsStatus status =
        client_read_options(&options, given, &error) ?: start(client, name, &options, false, &error);
    if (status != PS_OK)
        client_refuse(client, NULL, &error);
    return api_return(status, &error);
}

static bool claim_turn(PsClient *client)
{
    const PsConfig *config = &client->config;
    if (!config->checkpoint_steps && config->checkpoint_interval >= NEVER)
        return false;
    LOCK(&client->lock);
    const GArray *gone = client->schedule.links[0].gone; /* sorted */
    uint32_t lowest = 0;
    while (lowest < gone->len && g_array_index(gone, uint32_t, lowest) == lowest)
        lowest++;
    int64_t step = client->schedule.step + client->schedule.fences.length;
    PsTime now = driver_now(&client->driver);
    if (!is_due(client, step, now) || client->checkpointing || (uint32_t)client->rank > lowest)
        return false;
    client->checkpoint_step = step;
    client->checkpoint_time = now;
    return client->checkpointing = true;
}

void checkpoint_if_due(PsClient *client)
{
    if (!claim_turn(client))
        return;
    PsError error;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.detached = true;
    if (start(client, NULL, &options, true, &error) != PS_OK)
        end_periodic(client, error.status, &error);
}
