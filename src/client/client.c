#include "client/client.h"

static _Thread_local char last_message[sizeof((PsError *)NULL)->message];

PsStatus api_return(PsStatus status, const PsError *error)
{
    if (status != PS_OK && status != PS_PENDING)
        g_strlcpy(last_message, error->message, sizeof last_message);
    return status;
}

const char *ps_error_message(void)
{
    return last_message;
}

const char *ps_status_name(PsStatus status)
{
    return status_name(status);
}

const char *ps_version(void)
{
    return PSD_VERSION;
}

/* A child has neither the library's threads nor gRPC's, and shares its parent's sockets. */
static bool forked;

static void on_fork(void)
{
    forked = true;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, on_fork);
}

static PsStatus check_process(PsError *error)
{
    if (!forked)
        return PS_OK;
    return error_set(error, PS_MISUSE,
                     "libpsclient cannot be used in a child of fork() once its parent has "
                     "connected; fork first, or exec");
}

PsStatus client_check(const PsClient *client, PsError *error)
{
    REQUIRE(client);
    return check_process(error);
}

PsStatus client_check_may_wait(const PsClient *client, const char *function, PsError *error)
{
    TRY(client_check(client, error));
    if (pool_is_current(&client->pool))
        return error_set(error, PS_MISUSE, "%s() in a callback would wait for that callback", function);
    return PS_OK;
}

/* ---- The end of a call. The client is locked. ---- */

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

static void on_report(void *object, PsCall *call, const PsError *error)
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

/* ---- Beginning and end ---- */

static PsTime advance(PsSchedule *schedule, PsTime now)
{
    PsMail *mail = &((PsClient *)schedule->object)->mail;
    PsTime mail_due = NEVER, due = NEVER;
    do {
        mail_due = mail_advance(mail, now);
        due = schedule_advance(schedule, now);
    } while (mail_has_news(mail));
    return MIN(due, mail_due);
}

static void free_variable(void *variable)
{
    if (variable)
        variable_free(variable);
}

PsStatus client_new(const PsOptions *options, PsTransport *transport, PsClient **clientp, PsError *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    TRY(check_process(error));
    PsConfig config;
    if (config_init(&config, options, error) != PS_OK) {
        config_clear(&config);
        return error->status;
    }
    pthread_once(&once, watch_forks);
    PsTransport *own = transport ? NULL : switchboard_new(&config.certificates);
    if (!transport && !own) {
        config_clear(&config);
        return error_set(error, PS_EXHAUSTED, "the system refused a file or a thread");
    }

    PsClient *client = g_new(PsClient, 1);
    *client = (PsClient){
        .config = config,
        .transport = transport ?: own,
        .n_shards = g_strv_length(config.servers),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .rank = config.rank,
        .by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .variables = g_ptr_array_new_with_free_func(free_variable),
    };
    if (config.faults.any)
        client->transport = faults_wrap(client->transport, &config.faults);
    schedule_init(&client->schedule, client->transport, &client->config, on_report, client);
    pool_init(&client->pool, &client->lock, config.n_callback_threads);
    mail_init(&client->mail, client);
    if (!driver_start(&client->driver, &client->lock, &client->schedule, advance, !transport)) {
        client_free(client);
        return error_set(error, PS_EXHAUSTED, "the system refused a file or a thread");
    }
    *clientp = client;
    return PS_OK;
}

void client_free(PsClient *client)
{
    driver_stop(&client->driver);
    pool_stop(&client->pool);
    {
        LOCK(&client->lock);
        PsError closed;
        error_format(&closed, PS_MISUSE, "the client is closed");
        schedule_leave(&client->schedule, &closed);
        driver_await_idle(&client->driver);
        mail_clear(&client->mail);
        schedule_clear(&client->schedule);
    }
    client->transport->ops->free(client->transport);
    g_hash_table_unref(client->by_name);
    g_ptr_array_unref(client->variables);
    config_clear(&client->config);
    g_free(client);
}

/* ---- Waiting ---- */

static _Thread_local bool interrupted;

PsStatus client_check_interrupt(PsError *error)
{
    return interrupted ? error_set(error, PS_CANCELLED, "the wait was interrupted") : PS_OK;
}

static bool await_in_slices(PsClient *client, bool (*done)(const void *object), const void *object,
                            PsTime deadline)
{
    while (client->config.interrupted) {
        PsTime until = driver_now(&client->driver) + time_from_seconds(PS_INTERRUPT_PERIOD);
        if (until >= deadline)
            break;
        if (driver_await(&client->driver, done, object, until))
            return true;
        pthread_mutex_unlock(&client->lock);
        interrupted = client->config.interrupted();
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

/* ---- Making calls ---- */

PsStatus client_check_trainer(const PsClient *client, const char *what, PsError *error)
{
    if (client->schedule.fate.status != PS_OK)
        return (*error = client->schedule.fate).status;
    if (client->schedule.is_trainer)
        return PS_OK;
    return error_set(error, PS_MISUSE, "%s is for trainers, and this client %s", what,
                     client->config.observer ? "is an observer" : "has completed");
}

PsStatus client_read_timeout(const PsClient *client, double seconds, PsTime *timeoutp, PsError *error)
{
    if (!(seconds >= 0) && seconds != PS_FOREVER)
        return error_set(error, PS_INVALID, "a timeout is a number of seconds, or PS_FOREVER");
    *timeoutp = seconds == 0 ? client->config.timeout : time_from_seconds(seconds);
    return PS_OK;
}

PsTime client_deadline(const PsClient *client)
{
    return MIN(driver_now(&client->driver) + client->config.timeout, NEVER);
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

/* Takes over the call, also if it fails. */
static PsStatus start(PsClient *client, PsCall *call, PsTime now, PsError *error)
{
    LOCK(&client->lock);
    PsStatus status = PS_OK;
    if (!call->loose && !client_await(client, has_room, client, call->deadline))
        status =
            client_check_interrupt(error)
                ?: error_set(error, PS_TIMEOUT, "timed out behind earlier calls, which fill PS_MAX_QUEUED");
    else if (client->schedule.fate.status != PS_OK)
        status = (*error = client->schedule.fate).status;
    else if (call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE)
        status = client_check_trainer(client, ops[call->op].name, error);
    if (status != PS_OK) {
        call_free(call);
        return status;
    }
    if (call->future)
        call->future->n_refs++;
    if (call->counted)
        mail_note_use(&client->mail);
    client->n_unfinished++;
    client->n_outstanding += call->counted;
    client->n_queued += call->weight;
    size_t size = size_on_wire(call);
    bool urgent = call->future && call->future->callback;
    schedule_submit(&client->schedule, call);
    driver_submitted(&client->driver, now, size, urgent);
    return PS_OK;
}

static PsFuture *attach_future(PsClient *client, PsCall *call)
{
    call->future = g_new(PsFuture, 1);
    *call->future = (PsFuture){.n_refs = 1, .client = client, .call = call, .counted = call->counted};
    return call->future;
}

PsStatus client_submit(PsClient *client, PsCall *call, const PsCallOptions *options, PsError *error)
{
    call->timeout = options->timeout == 0 ? client->config.timeout : time_from_seconds(options->timeout);
    PsTime now = driver_now(&client->driver);
    call->deadline = MIN(now + call->timeout, NEVER);
    call->counted = !options->detached;
    if (!options->future && !options->callback)
        return start(client, call, now, error);

    PsFuture *future = attach_future(client, call);
    future->callback = options->callback;
    future->userdata = options->userdata;
    PsStatus status = start(client, call, now, error);
    if (status == PS_OK && options->future)
        *options->future = future;
    else
        ps_future_free(future);
    return status;
}

void client_refuse(PsClient *client, const PsVariable *gradient_of, const PsError *error)
{
    LOCK(&client->lock);
    client_note_failure(client, error);
    if (gradient_of)
        schedule_spoil(&client->schedule, gradient_of);
}

static PsStatus start_own(PsClient *client, PsCall *call, PsTime deadline, PsFuture **futurep, PsError *error)
{
    call->timeout = call->timeout ?: client->config.timeout;
    call->deadline = deadline;
    *futurep = attach_future(client, call);
    PsStatus status = start(client, call, driver_now(&client->driver), error);
    if (status != PS_OK)
        g_clear_pointer(futurep, ps_future_free);
    return status;
}

static void loosen(PsCall *call)
{
    call->loose = call->op != OP_COMPLETE && call->op != OP_PROGRESS;
}

static PsStatus wait_for_own(PsFuture *future, PsError *error)
{
    PsStatus status = PS_PENDING;
    while ((status = future_wait(future, NEVER, error)) == PS_PENDING)
        ps_future_cancel(future); /* it was interrupted */
    return status;
}

PsStatus client_run(PsClient *client, PsCall *call, PsTime deadline, PsError *error)
{
    PsFuture *future = NULL;
    loosen(call);
    TRY(start_own(client, call, deadline, &future, error));
    PsStatus status = wait_for_own(future, error);
    ps_future_free(future);
    return status;
}

PsStatus client_pose(PsClient *client, PsCall *call, PsTime deadline, PsQuestion *question, PsError *error)
{
    g_autoptr(GPtrArray) packed = g_ptr_array_new_with_free_func((GDestroyNotify)g_bytes_unref);
    g_ptr_array_set_size(packed, (int)client->n_shards);
    call->answers = (GBytes **)packed->pdata;
    TRY(start_own(client, call, deadline, &question->future, error));
    question->packed = g_steal_pointer(&packed);
    return PS_OK;
}

PsStatus client_hear(PsClient *client, PsQuestion *question, const ProtobufCMessageDescriptor *type,
                     GPtrArray **answersp, PsError *error)
{
    g_autoptr(GPtrArray) packed = question->packed;
    PsStatus status = wait_for_own(question->future, error);
    ps_future_free(question->future);
    TRY(status);
    if (!type) {
        *answersp = g_steal_pointer(&packed);
        return PS_OK;
    }
    g_autoptr(GPtrArray) answers = g_ptr_array_new_with_free_func(message_free);
    g_ptr_array_set_size(answers, (int)client->n_shards);
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        GBytes *bytes = packed->pdata[shard];
        if (bytes && !(answers->pdata[shard] = message_unpack_bytes(type, bytes, error)))
            return error_prefix(error, "%s", client->config.servers[shard]);
    }
    *answersp = g_steal_pointer(&answers);
    return PS_OK;
}

PsStatus client_ask(PsClient *client, PsCall *call, PsTime deadline, const ProtobufCMessageDescriptor *type,
                    GPtrArray **answersp, PsError *error)
{
    PsQuestion question;
    loosen(call);
    TRY(client_pose(client, call, deadline, &question, error));
    return client_hear(client, &question, type, answersp, error);
}

PsFuture *client_begin_task(PsClient *client, const PsCallOptions *options)
{
    PsFuture *future = g_new(PsFuture, 1);
    *future = (PsFuture){.n_refs = options->future ? 2 : 1,
                         .client = client,
                         .counted = !options->detached,
                         .callback = options->callback,
                         .userdata = options->userdata};
    if (options->future)
        *options->future = future;
    client->n_unfinished++;
    client->n_outstanding += future->counted;
    return future;
}

void client_end_task(PsFuture *future, const PsError *error)
{
    conclude(future->client, future, future->counted, error);
}
