#include "client/api/checkpoint.h"

#include "client/api/hold.h"
#include "client/api/view.h"

/* A checkpoint that is being taken. */
typedef struct {
    PsClient *client;
    Ps__V1__CheckpointRequest request;
    char name[MAX_NAME + 1];
    PsTime began, timeout, deadline;
    bool timeout_slides; /* as in PsCall; otherwise the deadline is for all phases together */
    PsPendingAsk prepared;
    bool has_had_turn; /* the calls before it are done, so further tries may overtake calls */
    PsFuture *future;
    bool periodic;
} PsCheckpointing;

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
    return client_ask(client, call_for(client, &request), &ps__v1__checkpoint_reply__descriptor, repliesp,
                      error);
}

static PsCall *call_of_phase(PsCheckpointing *checkpoint, Ps__V1__CheckpointRequest__Phase phase)
{
    checkpoint->request.phase = phase;
    PsCall *call = call_for(checkpoint->client, &checkpoint->request);
    call->timeout = checkpoint->timeout;
    call->timeout_slides = checkpoint->timeout_slides;
    call->deadline = checkpoint->timeout_slides ? 0 : checkpoint->deadline;
    return call;
}

static PsStatus run_phase(PsCheckpointing *checkpoint, Ps__V1__CheckpointRequest__Phase phase, PsError *error)
{
    return client_run(checkpoint->client, call_of_phase(checkpoint, phase), error);
}

/* A move lets only the checkpoints pass whose tickets begin as its id does. */
static uint64_t new_ticket(const PsClient *client)
{
    return client->config.move ? (client->config.move & ~(uint64_t)UINT32_MAX) | (uint32_t)random_identity()
                               : random_identity();
}

static PsStatus prepare(PsCheckpointing *checkpoint, PsError *error)
{
    /* With the last try's ticket, the shards would answer with that try's outcomes. */
    checkpoint->request.ticket = new_ticket(checkpoint->client);
    return (checkpoint->has_had_turn ? client_ask_begin : client_ask_begin_in_turn)(
        checkpoint->client, call_of_phase(checkpoint, PHASE(PREPARE)), &checkpoint->prepared, error);
}

/* Prepares in the caller's thread, so that the checkpoint has its place among the caller's calls. */
static PsStatus begin(PsCheckpointing *checkpoint, PsClient *client, const char *name, double timeout,
                      PsError *error)
{
    *checkpoint = (PsCheckpointing){.client = client, .request = PS__V1__CHECKPOINT_REQUEST__INIT};
    if (name)
        TRY(text_check_name("checkpoint", name, error));
    g_strlcpy(checkpoint->request.name = checkpoint->name, name ?: "", sizeof checkpoint->name);
    checkpoint->timeout = runtime_timeout(&client->runtime, timeout);
    checkpoint->timeout_slides = timeout == 0;
    checkpoint->began = runtime_now(&client->runtime);
    checkpoint->deadline = time_after(checkpoint->began, checkpoint->timeout);
    return WITHIN_VIEW(client, error, prepare(checkpoint, error));
}

static PsStatus save_and_commit(PsCheckpointing *checkpoint, PsError *error)
{
    if (!checkpoint->prepared.future)
        TRY(prepare(checkpoint, error));
    /* A shard answers when it has applied this trainer's last step, and the other shards have to keep their
     * holds meanwhile. */
    hold_await(&(PsHold){.client = checkpoint->client, .ticket = checkpoint->request.ticket},
               &checkpoint->prepared);
    checkpoint->has_had_turn |= checkpoint->prepared.future->was_released; /* a move may end it earlier */
    checkpoint->request.step = 0; /* an earlier attempt's step may be from before a restore */
    checkpoint->request.mixed = false;
    g_autoptr(GPtrArray) replies = NULL;
    TRY(pending_ask_end(&checkpoint->prepared, &ps__v1__checkpoint_reply__descriptor, &replies, error));
    for (size_t shard = 0; shard < replies->len; shard++) {
        const Ps__V1__CheckpointReply *reply = replies->pdata[shard];
        checkpoint->request.id = MAX(checkpoint->request.id, reply->id);
        checkpoint->request.step = MAX(checkpoint->request.step, reply->step);
        checkpoint->request.committed = MAX(checkpoint->request.committed, reply->committed);
        checkpoint->request.mixed |=
            reply->loaded != ((const Ps__V1__CheckpointReply *)replies->pdata[0])->loaded;
    }
    checkpoint->request.discard = true;
    TRY(run_phase(checkpoint, PHASE(SAVE), error));
    checkpoint->request.discard = false; /* from here on the checkpoint may count, so an abort keeps it */
    return run_phase(checkpoint, PHASE(COMMIT), error);
}

static PsStatus try_until_free(PsCheckpointing *checkpoint, PsError *error)
{
    PsClient *client = checkpoint->client;
    while (save_and_commit(checkpoint, error) != PS_OK) {
        /* If this fails, the hold lapses, and the next save removes what is left. */
        client_try(client, call_of_phase(checkpoint, PHASE(ABORT)));
        PsTime sliding = checkpoint->timeout_slides ? checkpoint->timeout : 0;
        if (error->status != PS_BUSY || !client_back_off(client, &checkpoint->deadline, sliding, error))
            return error->status;
    }
    return PS_OK;
}

static PsStatus finish(PsCheckpointing *checkpoint, PsError *error)
{
    PsStatus status = WITHIN_VIEW(checkpoint->client, error, try_until_free(checkpoint, error));
    pending_ask_cancel(&checkpoint->prepared);
    return status;
}

PsStatus checkpoint_take(PsClient *client, const char *name, uint64_t *idp, PsError *error)
{
    PsCheckpointing checkpoint;
    TRY(begin(&checkpoint, client, name, 0, error));
    TRY(finish(&checkpoint, error));
    *idp = checkpoint.request.id;
    return PS_OK;
}

static void end_periodic(PsClient *client, PsStatus status, const PsError *error)
{
    if (status != PS_OK)
        runtime_refuse(&client->runtime, NULL, error);
    LOCK(&client->runtime.lock);
    client->periodic.under_way = false;
}

static bool is_due(const PsClient *client, int64_t step, PsTime now)
{
    int64_t every = client->config.checkpoint_steps;
    return (every && step / every > client->periodic.step / every) ||
           now - client->periodic.time >= client->config.checkpoint_interval;
}

/* Periodic checkpoints that follow each other without a gap would keep out all others. */
static PsTime gap_after(const PsCheckpointing *checkpoint)
{
    PsClient *client = checkpoint->client;
    PsTime now = runtime_now(&client->runtime);
    LOCK(&client->runtime.lock);
    return is_due(client, client->runtime.schedule.step, now)
               ? MIN((now - checkpoint->began) / 4, MAX_BACK_OFF)
               : 0;
}

static void *finish_in_background(void *object)
{
    g_autofree PsCheckpointing *checkpoint = object;
    PsError error;
    PsStatus status = finish(checkpoint, &error);
    if (checkpoint->periodic) {
        client_sleep(checkpoint->client, gap_after(checkpoint));
        end_periodic(checkpoint->client, status, &error);
    }
    LOCK(&checkpoint->client->runtime.lock);
    future_end(checkpoint->future, status == PS_OK ? NULL : &error);
    return NULL;
}

static PsStatus start(PsClient *client, const char *name, const PsCallOptions *options, bool periodic,
                      PsError *error)
{
    g_autofree PsCheckpointing *checkpoint = g_new(PsCheckpointing, 1);
    TRY(begin(checkpoint, client, name, options->timeout, error));
    checkpoint->periodic = periodic;
    {
        LOCK(&client->runtime.lock);
        checkpoint->future = future_begin(&client->runtime, options);
    }
    runtime_run_detached("ps-checkpoint", finish_in_background, g_steal_pointer(&checkpoint));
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
        runtime_refuse(&client->runtime, NULL, &error);
    return api_return(status, &error);
}

/* Periodic checkpoints are the duty of the lowest rank that has not left the run. */
static bool claim_turn(PsClient *client)
{
    const PsConfig *config = &client->config;
    if (!config->checkpoint_steps && config->checkpoint_interval >= NEVER)
        return false;
    LOCK(&client->runtime.lock);
    const GArray *gone = client->runtime.schedule.links[0]->gone; /* sorted */
    uint32_t lowest = 0;
    while (lowest < gone->len && g_array_index(gone, uint32_t, lowest) == lowest)
        lowest++;
    int64_t step = client->runtime.schedule.step + client->runtime.schedule.steps.length;
    PsTime now = runtime_now(&client->runtime);
    if (!is_due(client, step, now) || client->periodic.under_way || (uint32_t)client->rank > lowest)
        return false;
    client->periodic.step = step;
    client->periodic.time = now;
    return client->periodic.under_way = true;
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
