#include "client/api/client.h"

static PsTime due_time(const PsErrand *errand)
{
    return errand->probed ? errand->deadline : schedule_probe_time(errand->deadline, errand->timeout);
}

void errand_set_timeout(PsErrand *errand, PsTime timeout, PsTime now)
{
    errand->timeout = timeout;
    errand->deadline = time_after(now, timeout);
    errand->mail->next_due = MIN(errand->mail->next_due, due_time(errand));
}

static void enlist(PsMail *mail, PsErrand *errand, PsTime timeout, PsTime now)
{
    errand->mail = mail;
    errand_set_timeout(errand, timeout, now);
    queue_append(&mail->errands, &errand->node, errand);
    mail->n_queued += errand->weight;
    mail->n_standing += errand->standing;
    mail->n_busy += errand->busy;
    mail->in_use = true;
    errand->kind->begin(errand);
}

void errand_start(PsMail *mail, PsErrand *errand, PsTime timeout)
{
    enlist(mail, errand, timeout, timeout < NEVER ? driver_now(&mail->client->driver) : 0);
}

static bool has_room(const void *object)
{
    const PsMail *mail = object;
    return mail->n_queued < mail->client->config.max_queued;
}

static PsStatus admit(PsClient *client, PsErrand *errand, const PsCallOptions *given, PsError *error)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    TRY(client_read_options(&options, given, error));
    PsTime timeout = client_timeout(client, options.timeout), now = driver_now(&client->driver);
    if (errand->standing && !options.future && !options.callback)
        return error_set(error, PS_INVALID, "%s needs a future or a callback", errand->what);
    options.detached |= errand->standing;

    PsMail *mail = &client->mail;
    LOCK(&client->lock);
    if (errand->weight && !client_await(client, has_room, mail, time_after(now, timeout)))
        return client_check_interrupt(error)
                   ?: error_set(error, PS_TIMEOUT,
                                "%s timed out behind earlier ones, which fill PS_MAX_QUEUED", errand->what);
    TRY(mail_check_open(mail, errand->what, error));
    if (errand->standing && mail->state == MAIL_CLOSING)
        return error_set(error, PS_CANCELLED, "%s was cancelled, since this trainer is leaving",
                         errand->what);
    errand->future = client_begin_task(client, &options);
    errand->future->errand = errand;
    mail_note_use(mail);
    mail->n_events++;
    size_t size = errand->weight;
    enlist(mail, errand, timeout, now);
    driver_submitted(&client->driver, now, size, options.callback != NULL);
    driver_hand_over(&client->driver);
    return PS_OK;
}

static void free_errand(PsErrand *errand, const PsError *error)
{
    errand->kind->end(errand, error);
    g_free(errand->what);
    g_free(errand);
}

PsStatus errand_submit(PsClient *client, PsErrand *errand, const PsCallOptions *options, PsError *error)
{
    bool standing = errand && errand->standing;
    if (errand && admit(client, errand, options, error) == PS_OK)
        return PS_OK;
    if (errand)
        free_errand(errand, error);
    if (!standing)
        client_refuse(client, NULL, error);
    return error->status;
}

void errand_ask(PsErrand *errand, PsCall *call, uint64_t number)
{
    call->errand = errand;
    call->what = errand->what;
    errand->call = mail_send(errand->mail, call, number) ? call : NULL;
}

void errand_hear(PsErrand *errand, GBytes *answer, const PsError *error)
{
    errand->call = NULL;
    errand->has_news = true;
    errand->answer = answer;
    errand->failure = error ? g_memdup2(error, sizeof *error) : NULL;
    queue_append(&errand->mail->news, &errand->news, errand);
}

static void forget_news(PsErrand *errand)
{
    if (errand->has_news)
        queue_unlink(&errand->mail->news, &errand->news);
    errand->has_news = false;
    g_clear_pointer(&errand->answer, g_bytes_unref);
    g_clear_pointer(&errand->failure, g_free);
}

void errand_resume(PsErrand *errand)
{
    g_autoptr(GBytes) answer = g_steal_pointer(&errand->answer);
    g_autofree PsError *failure = g_steal_pointer(&errand->failure);
    forget_news(errand);
    errand->kind->heard(errand, answer, failure);
}

/* A share in a round goes on, since the others count on it. */
static void give_up_call(PsErrand *errand, const PsError *error)
{
    PsCall *call = errand->call;
    call->errand = NULL;
    call->what = NULL;
    call->reported = true;
    errand->mail->joining.needs_flush |= error != NULL;
    if (call->op != OP_COLLECT)
        schedule_abort(&errand->mail->client->schedule, call, error ?: &(PsError){PS_CANCELLED});
}

void errand_end(PsErrand *errand, const PsError *error)
{
    PsMail *mail = errand->mail;
    PsFuture *future = errand->future;
    if (errand->call)
        give_up_call(errand, error);
    forget_news(errand);
    queue_unlink(&mail->errands, &errand->node);
    if (!has_room(mail))
        driver_notify(&mail->client->driver);
    mail->n_queued -= errand->weight;
    mail->n_standing -= errand->standing;
    mail->n_busy -= errand->busy;
    free_errand(errand, error);
    if (future)
        client_end_task(future, error);
    mail_notify(mail);
}

void errand_cancel(PsErrand *errand, const char *how)
{
    PsError error;
    error_format(&error, PS_CANCELLED, "%s %s", errand->what, how);
    errand_end(errand, &error);
}

PsTime errand_check_deadline(PsErrand *errand, PsTime now)
{
    PsLink *link = &errand->mail->client->schedule.links[errand->shard];
    if (now < errand->deadline) {
        if (now >= due_time(errand)) {
            errand->probed = true;
            link_probe(link);
        }
        return due_time(errand);
    }
    g_autofree char *own = errand->kind->explain ? errand->kind->explain(errand) : NULL;
    PsError error;
    link_time_out(link, errand->what, errand->timeout, own, &error);
    errand_end(errand, &error);
    return NEVER;
}
