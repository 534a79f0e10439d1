#include "client/api/client.h"

void mail_init(PsMail *mail, PsClient *client)
{
    /* A late answer must not match a call of the next trainer with this rank. */
    *mail = (PsMail){client, .next_due = NEVER, .last_ticket = random_identity() % (MAX_MAIL_ID / 2)};
    roster_init(&mail->roster);
    outbox_init(&mail->outbox);
    handlers_init(&mail->handlers);
}

static void end_all(PsMail *mail, const PsError *error)
{
    mail->state = MAIL_CLOSED;
    while (mail->errands.length)
        errand_end(queue_first(&mail->errands), error);
    inbox_empty(&mail->inbox);
    handlers_empty(mail);
    mail_notify(mail);
}

void mail_clear(PsMail *mail)
{
    end_all(mail, &mail->client->schedule.fate);
    handlers_clear(&mail->handlers);
    outbox_clear(&mail->outbox);
    roster_clear(&mail->roster);
}

void mail_open(PsMail *mail, PsTime now)
{
    mail->state = MAIL_OPEN;
    mail->n_openings++;
    mail->n_collectives = 0;
    mail->joining = (PsJoining){0};
    mail->handlers.patient_until = mail->n_openings == 1 ? now + mail->client->config.rules.lease : 0;
    roster_reset(&mail->roster, (uint32_t)mail->client->rank, mail->client->config.name);
}

static bool has_finished_counted(const void *object)
{
    const PsMail *mail = object;
    return !mail->n_busy && !mail->client->n_outstanding;
}

static bool has_finished_all(const void *object)
{
    const PsMail *mail = object;
    return !mail->n_busy && !mail->client->n_unfinished;
}

PsStatus mail_close(PsMail *mail, bool all, PsError *error)
{
    if (mail->state == MAIL_OPEN)
        mail->state = MAIL_CLOSING;
    mail_note_use(mail);
    if (mail->n_busy) /* a quiet post has its answer with that of a ping */
        link_probe(&mail->client->schedule.links[0]);
    QUEUE_EACH (node, &mail->errands) {
        PsErrand *errand = node->data;
        if (errand->standing)
            errand_cancel(errand, "was cancelled, since this trainer is leaving");
        else if (errand->busy && !errand->future) /* an answer, for a shard that may never come back */
            errand_set_timeout(errand, mail->client->config.timeout, driver_now(&mail->client->driver));
    }
    if (!mail_await(mail, all ? has_finished_all : has_finished_counted, NEVER)) {
        if (mail->state == MAIL_CLOSING)
            mail->state = MAIL_OPEN;
        return client_check_interrupt(error);
    }
    PsError left;
    error_format(&left, PS_CANCELLED, "this trainer has left the run");
    end_all(mail, &left);
    return PS_OK;
}

void mail_drain(PsMail *mail)
{
    mail->n_watchers++;
    driver_await(&mail->client->driver, has_finished_all, mail, NEVER);
    mail->n_watchers--;
}

bool mail_is_open(const PsMail *mail)
{
    return mail->state != MAIL_CLOSED && mail->client->schedule.fate.status == PS_OK;
}

PsStatus mail_check_open(const PsMail *mail, const char *what, PsError *error)
{
    TRY(client_check_trainer(mail->client, what, error));
    if (mail->state == MAIL_CLOSED)
        return error_set(error, PS_MISUSE, "%s is for trainers, and this client is leaving its run", what);
    return PS_OK;
}

bool mail_send(PsMail *mail, PsCall *call, uint64_t number)
{
    PsSchedule *schedule = &mail->client->schedule;
    if (schedule->fate.status != PS_OK) {
        call_free(call);
        return false;
    }
    call->step = (int64_t)number;
    call->deadline = NEVER;
    call->loose = true;
    call->reported = !call->errand;
    /* With resends off, only what the user sends may fail. */
    call->stubborn |= ops[call->op].reads || call->op == OP_RELEASE || call->op == OP_COLLECT;
    schedule_submit(schedule, call);
    return true;
}

void mail_release(PsMail *mail, uint32_t shard, uint64_t ticket, bool undone)
{
    PsCall *call = call_new_control(OP_RELEASE, shard, shard + 1, NULL);
    call->index = undone;
    call->lazy = !undone && mail->state == MAIL_OPEN;
    call->flags |= call->lazy ? RECORD_QUIET : 0;
    mail_send(mail, call, ticket);
}

bool mail_has_news(const PsMail *mail)
{
    return mail->news.length || (mail->state != MAIL_CLOSED && !mail_is_open(mail));
}

PsTime mail_advance(PsMail *mail, PsTime now)
{
    PsSchedule *schedule = &mail->client->schedule;
    if (mail->state != MAIL_CLOSED && !mail_is_open(mail))
        end_all(mail, &schedule->fate);
    if (mail->state == MAIL_CLOSED || (!mail->in_use && !schedule->links[0].called))
        return NEVER;

    while (mail->news.length)
        errand_resume(queue_first(&mail->news));
    if (now >= mail->next_due) {
        mail->next_due = NEVER;
        QUEUE_EACH (node, &mail->errands) {
            PsTime due = errand_check_deadline(node->data, now);
            mail->next_due = MIN(mail->next_due, due);
        }
    }
    PsTime handlers_due = handlers_advance(mail, now), inbox_due = inbox_advance(mail, now);
    return MIN(mail->next_due, MIN(handlers_due, inbox_due));
}

bool mail_await(PsMail *mail, bool (*done)(const void *mail), PsTime deadline)
{
    mail->n_watchers++;
    bool holds = client_await(mail->client, done, mail, deadline);
    mail->n_watchers--;
    return holds;
}

void mail_notify(PsMail *mail)
{
    if (mail->n_watchers)
        driver_notify(&mail->client->driver);
}
