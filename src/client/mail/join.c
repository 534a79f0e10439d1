/* ps_join().
 *
 * A join goes in rounds. For each, a trainer flushes, so that what has been stored for it arrives; waits
 * until it is quiet; and then tells all whether it has sent or got anything since the last round. What was
 * sent before a round is stored by its end, and arrives before the next. That holds for a post that timed out
 * too, since a flush follows it. So after a round in which nobody had anything to tell, nothing is in flight,
 * and nothing is left that could start more. */
#include "client/api/client.h"
#include "client/mail/one_call.h"

static void end_flush(PsErrand *errand, const PsError *error)
{
    PsJoining *joining = &errand->mail->joining;
    joining->n_flushes--;
    if (error)
        joining->failure = *error;
}

static void hear_round(PsErrand *errand, GBytes *answer, const PsError *error)
{
    errand->mail->joining.passed = !error && answer && !*(const uint8_t *)g_bytes_get_data(answer, NULL);
    errand_end(errand, error);
}

static void end_round(PsErrand *errand, const PsError *error)
{
    PsJoining *joining = &errand->mail->joining;
    joining->in_round = false;
    if (error)
        joining->failure = *error;
}

static bool is_quiet(const void *object)
{
    const PsMail *mail = object;
    return !mail_is_open(mail) ||
           (!mail->joining.n_flushes && mail->client->n_unfinished == mail->n_standing && !mail->n_busy &&
            !mail->handlers.n_served && !mail->inbox.n_streaming);
}

static bool is_out_of_round(const void *mail)
{
    return !((const PsMail *)mail)->joining.in_round;
}

static char *explain_join(const PsMail *mail)
{
    size_t n_calls = mail->client->n_unfinished - mail->n_standing;
    if (mail->joining.in_round)
        return NULL;
    if (mail->handlers.n_served)
        return g_strdup_printf("this trainer has not answered %zu of its peers' calls",
                               mail->handlers.n_served);
    if (n_calls)
        return g_strdup_printf("%zu of this trainer's calls or callbacks had not finished", n_calls);
    return g_strdup("a handler was running here, or a parcel was on its way");
}

static PsStatus await(PsMail *mail, bool (*done)(const void *mail), PsTime timeout, PsTime deadline,
                      PsError *error)
{
    PsLink *link = &mail->client->schedule.links[0];
    if (!mail_await(mail, done, schedule_probe_time(deadline, timeout))) {
        TRY(client_check_interrupt(error));
        link_probe(link);
        if (!mail_await(mail, done, deadline)) {
            TRY(client_check_interrupt(error));
            g_autofree char *own = explain_join(mail);
            return link_time_out(link, "join", timeout, own, error);
        }
    }
    TRY(mail_check_open(mail, "join", error));
    *error = mail->joining.failure;
    mail->joining.failure.status = PS_OK;
    return error->status;
}

static PsStatus enter_round(PsMail *mail, PsTime timeout, PsTime deadline, PsError *error)
{
    static const PsErrandKind flushing = {single_begin, single_hear, end_flush},
                              telling = {single_begin, hear_round, end_round};
    PsJoining *joining = &mail->joining;
    do {
        mail_advance(mail, driver_now(&mail->client->driver)); /* the takes go ahead of the flush */
        TRY(mail_check_open(mail, "join", error));
        joining->needs_flush = false;
        joining->n_flushes++;
        PsCall *flush = call_new_control(OP_FLUSH, 0, mail->client->n_shards, NULL);
        errand_start(mail, &single_new(&flushing, "join", flush)->errand, NEVER);
        TRY(await(mail, is_quiet, timeout, deadline, error));
    } while (joining->needs_flush);

    uint8_t has_news = mail->n_events != joining->n_events_told;
    joining->n_events_told = mail->n_events;
    PsSingle *round = single_new(&telling, "join",
                                 call_new_share(&(PsTerms){PS_COMBINE_MAX, PS_UINT8, 1}, &has_news, true));
    round->number = (uint64_t)++joining->n_rounds;
    joining->in_round = true;
    errand_start(mail, &round->errand, NEVER);
    return PS_OK;
}

static PsStatus pass_rounds(PsMail *mail, PsTime timeout, PsError *error)
{
    PsJoining *joining = &mail->joining;
    PsTime deadline = time_after(driver_now(&mail->client->driver), timeout);
    mail->handlers.listens = mail->in_use = true;
    mail_note_use(mail);
    mail->n_events++; /* its first round only says that it has come */
    while (!joining->passed) {
        if (!joining->in_round)
            TRY(enter_round(mail, timeout, deadline, error));
        TRY(await(mail, is_out_of_round, timeout, deadline, error));
    }
    joining->passed = false;
    return PS_OK;
}

static PsStatus join_peers(PsClient *client, double seconds, PsError *error)
{
    PsTime timeout = 0;
    TRY(client_check_may_wait(client, "ps_join", error));
    TRY(client_read_timeout(client, seconds, &timeout, error));
    LOCK(&client->lock);
    PsMail *mail = &client->mail;
    TRY(mail_check_open(mail, "join", error));
    if (mail->joining.inside)
        return error_set(error, PS_MISUSE, "another thread is in ps_join()");
    mail->joining.inside = true;
    PsStatus status = pass_rounds(mail, timeout, error);
    mail->joining.inside = false;
    return status;
}

PsStatus ps_join(PsClient *client, double timeout)
{
    PsError error;
    return api_return(join_peers(client, timeout, &error) ?: client_wait(client, false, &error), &error);
}
