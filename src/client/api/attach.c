/* Joining a job and leaving it: ps_connect(), ps_recover(), ps_complete() and ps_close().
 *
 * Shards never talk to each other, so a client carries shard 0's decisions to the rest, in three rounds. It
 * surveys all, so that a trained one stops an empty shard 0 from making the job anew. It asks shard 0, which
 * decides the identity, the run and the rank. It tells the others, which create the job only if shard 0 had
 * not trained it. */
#include "client/api/shard_states.h"

static void take_place(PsClient *client, const Ps__V1__Attachment *first, const GPtrArray *others,
                       bool is_trainer)
{
    LOCK(&client->lock);
    client->attached = true;
    if (!is_trainer)
        return;
    PsSchedule *schedule = &client->schedule;
    client->rank = first->rank;
    schedule->is_trainer = schedule->fate.status == PS_OK;
    for (uint32_t shard = 0; shard < others->len; shard++) {
        const Ps__V1__Attachment *answer = shard ? others->pdata[shard] : first;
        schedule->step = MAX(schedule->step, answer->step);
        schedule->barriers = MAX(schedule->barriers, answer->barriers);
    }
    client->checkpoint_step = schedule->step;
    client->checkpoint_time = driver_now(&client->driver);
    driver_hurry(&client->driver); /* from now on there is a lease to keep */
}

static void open_mail(PsClient *client)
{
    LOCK(&client->lock);
    if (!client->schedule.is_trainer)
        return;
    mail_open(&client->mail, driver_now(&client->driver));
    driver_hurry(&client->driver);
}

static PsStatus close_mail(PsClient *client, bool all, PsError *error)
{
    LOCK(&client->lock);
    return mail_close(&client->mail, all, error);
}

/* Asks shard 0, until it has heard of the shards as they are. */
static PsStatus ask_first(PsClient *client, const Ps__V1__Attach *asked, PsRecovery recovery,
                          uint32_t *trainedp, GPtrArray **firstsp, PsError *error)
{
    for (bool again = true; again;) {
        Ps__V1__Attach request = *asked;
        g_clear_pointer(firstsp, g_ptr_array_unref);
        TRY(survey_take(client, recovery, &request, trainedp, error));
        TRY(survey_ask(client, 0, 1, &request, firstsp, error));
        again = ((const Ps__V1__Attachment *)(*firstsp)->pdata[0])->again;
    }
    return PS_OK;
}

/* `request` says who is joining. Finding no job is no failure. */
static PsStatus attach(PsClient *client, Ps__V1__Attach request, PsRecovery recovery, PsError *error)
{
    uint32_t n_shards = client->n_shards, trained = 0;
    g_autoptr(GPtrArray) firsts = NULL, others = NULL;
    TRY(ask_first(client, &request, recovery, &trained, &firsts, error));
    const Ps__V1__Attachment *first = firsts->pdata[0];
    if (!first->identity)
        return trained ? survey_report_empty(client, 0, trained, error) : PS_OK;

    if (request.rules && recovery == (first->rolled_back ? PS_CONTINUE : PS_ROLL_BACK) &&
        (first->rolled_back || first->continues))
        return error_set(error, PS_CONFLICT, "another trainer has chosen to %s",
                         first->rolled_back ? "roll back" : "continue");
    request.roll_back = first->rolled_back;
    request.generation = first->generation;
    request.in_step = first->in_step;
    request.loaded = first->loaded;
    request.identity = first->identity;
    request.create &= !first->trained;
    request.rank = first->rank;
    request.run = first->run;
    request.step = first->first_step;
    request.gone = first->gone;
    request.n_gone = first->n_gone;
    request.opened = first->opened;
    TRY(survey_ask(client, 1, n_shards, &request, &others, error));
    for (uint32_t shard = 1; shard < n_shards; shard++)
        if (!((const Ps__V1__Attachment *)others->pdata[shard])->identity)
            return first->trained ? survey_report_empty(client, shard, 0, error) : PS_OK;
    take_place(client, first, others, request.rules != NULL);
    return PS_OK;
}

static bool is_attached(PsClient *client)
{
    LOCK(&client->lock);
    return client->attached;
}

PsStatus client_attach(PsClient *client, bool create, PsError *error)
{
    Ps__V1__Attach request = PS__V1__ATTACH__INIT;
    request.create = create;
    if (!is_attached(client))
        TRY(attach(client, request, PS_UNDECIDED, error));
    if (!is_attached(client))
        return error_set(
            error, PS_NOT_FOUND,
            "there is no job '%s'; a job begins when a trainer connects or a variable is declared",
            client->config.job);
    return PS_OK;
}

static PsStatus join(PsClient *client, const GArray *gone, PsRecovery recovery, PsError *error)
{
    PsShortText mode;
    Ps__V1__Rules rules = message_of_rules(&client->config.rules, &mode);
    Ps__V1__Attach request = PS__V1__ATTACH__INIT;
    if (!client->config.observer && !client->completed) {
        request.create = true;
        request.rules = &rules;
        request.name = client->config.name;
        request.rank = MAX(client->rank, -1);
        request.gone = gone ? (uint32_t *)gone->data : NULL;
        request.n_gone = gone ? gone->len : 0;
        request.recovers = gone != NULL;
    }
    return attach(client, request, recovery, error);
}

PsStatus client_join(PsClient *client, PsError *error)
{
    TRY(join(client, NULL, PS_UNDECIDED, error));
    open_mail(client);
    return PS_OK;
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

static bool has_fate(PsClient *client)
{
    LOCK(&client->lock);
    return client->schedule.fate.status != PS_OK;
}

/* Returns the ranks that had left the old run. */
static GArray *start_afresh(PsClient *client)
{
    LOCK(&client->lock);
    driver_await_idle(&client->driver);
    GArray *gone = g_array_copy(client->schedule.links[0].gone);
    schedule_restart(&client->schedule);
    client->attached = false;
    return gone;
}

static PsStatus recover(PsClient *client, PsRecovery recovery, PsError *error)
{
    TRY(client_check_may_wait(client, "ps_recover", error));
    if (recovery < PS_CONTINUE || recovery > PS_ROLL_BACK_IF_NEEDED)
        return error_set(error, PS_INVALID,
                         "recover with PS_CONTINUE or PS_ROLL_BACK, or PS_ROLL_BACK_IF_NEEDED");
    client_wait(client, true, error);
    TRY(client_check_interrupt(error));
    /* A client that has made no call since a restart or a restore has yet to hear of it. */
    g_autoptr(GPtrArray) looks = NULL;
    PsStatus status = survey_look(client, &looks, error);
    if (!has_fate(client))
        return status;
    TRY(close_mail(client, true, error));
    g_autoptr(GArray) gone = start_afresh(client);
    if (join(client, gone, recovery, error) == PS_OK && client_reopen(client, error) == PS_OK) {
        open_mail(client);
        return PS_OK;
    }
    LOCK(&client->lock);
    g_array_append_vals(g_array_set_size(client->schedule.links[0].gone, 0), gone->data, gone->len);
    schedule_leave(&client->schedule, error);
    return error->status;
}

PsStatus ps_recover(PsClient *client, PsRecovery recovery)
{
    PsError error;
    return api_return(recover(client, recovery, &error), &error);
}

static PsStatus complete(PsClient *client, PsError *error)
{
    TRY(client_check_may_wait(client, "ps_complete", error));
    TRY(close_mail(client, false, error));
    PsError earlier;
    PsStatus waited = client_wait(client, false, &earlier);
    TRY(client_check_interrupt(error));
    /* Shard 0 comes last, since the next run may begin once it has heard from everybody. */
    PsTime deadline = client_deadline(client);
    TRY(client_run(client, call_new_control(OP_COMPLETE, 1, client->n_shards, NULL), deadline, error));
    TRY(client_run(client, call_new_control(OP_COMPLETE, 0, 1, NULL), deadline, error));
    LOCK(&client->lock);
    bool forgot_step = schedule_holds_gradients(&client->schedule);
    client->schedule.is_trainer = false;
    client->completed = true;
    if (waited == PS_OK && forgot_step)
        return error_set(
            error, PS_MISUSE,
            "this trainer has completed, but no step followed its last gradients, so they were dropped; "
            "in a sync run, end each batch with a step");
    return waited == PS_OK ? PS_OK : (*error = earlier).status;
}

PsStatus ps_complete(PsClient *client)
{
    PsError error;
    return api_return(complete(client, &error), &error);
}

/* Fails the calls that an interrupted wait has left, and lets their callbacks and the handlers return. */
static void abandon(PsClient *client)
{
    LOCK(&client->lock);
    PsError error;
    error_format(&error, PS_CANCELLED, "the client was closed");
    schedule_leave(&client->schedule, &error);
    mail_drain(&client->mail);
}

PsStatus ps_close(PsClient *client)
{
    PsError error;
    if (!client)
        return PS_OK;
    if (client_check_may_wait(client, "ps_close", &error) != PS_OK)
        return api_return(error.status, &error);
    PsStatus status = close_mail(client, true, &error) ?: client_wait(client, true, &error);
    abandon(client);
    client_free(client);
    return api_return(status, &error);
}
