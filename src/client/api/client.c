#include "client/api/client.h"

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

PsStatus client_check_trainer(const PsClient *client, const char *what, PsError *error)
{
    if (client->schedule.fate.status != PS_OK)
        return (*error = client->schedule.fate).status;
    if (client->schedule.is_trainer)
        return PS_OK;
    return error_set(error, PS_MISUSE, "%s is for trainers, and this client %s", what,
                     client->config.observer ? "is an observer" : "has completed");
}

PsStatus client_check_rank(const PsClient *client, uint32_t rank, PsError *error)
{
    const PsRules *rules = &client->config.rules;
    if (rules->elastic || client->config.observer || rank < rules->n_trainers)
        return PS_OK;
    return error_set(error, PS_INVALID, "there is no rank %u among %u trainers", rank, rules->n_trainers);
}

/* ---- Options and deadlines ---- */

static PsStatus check_timeout(double seconds, PsError *error)
{
    if (seconds >= 0 || seconds == PS_FOREVER)
        return PS_OK;
    return error_set(error, PS_INVALID, "a timeout is a number of seconds, or PS_FOREVER");
}

PsStatus client_read_options(PsCallOptions *options, const PsCallOptions *given, PsError *error)
{
    if (!given)
        return PS_OK;
    TRY(config_read_struct(options, given, "PsCallOptions", error));
    TRY(check_timeout(options->timeout, error));
    if (options->detached && !options->future)
        return error_set(error, PS_INVALID, "a detached call needs a future");
    return PS_OK;
}

PsStatus client_read_timeout(const PsClient *client, double seconds, PsTime *timeoutp, PsError *error)
{
    TRY(check_timeout(seconds, error));
    *timeoutp = client_timeout(client, seconds);
    return PS_OK;
}

PsTime client_deadline(const PsClient *client)
{
    return time_after(driver_now(&client->driver), client->config.timeout);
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
    PsTransport *own = transport ? NULL : switchboard_new(&config.credentials->certificates);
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
    schedule_init(&client->schedule, client->transport, &client->config, client_take_report, client);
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
