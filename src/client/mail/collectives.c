/* What concerns all trainers at once: ps_all_reduce(), ps_broadcast(), ps_abort_step() and ps_join().
 *
 * A join goes in rounds. For each, a trainer flushes, so that what has been stored for it arrives; waits
 * until it is quiet; and then tells all whether it has sent or got anything since the last round. What was
 * sent before a round is stored by its end, and arrives before the next. So after a round in which nobody had
 * anything to tell, nothing is in flight, and nothing is left that could start more. */
#include "client/client.h"

typedef struct {
    PsErrand errand;
    PsCall *call; /* until it begins */
    uint64_t number;
    void *values;
    size_t size;
} PsSingle;

static void begin_single(PsErrand *errand)
{
    PsSingle *single = (PsSingle *)errand;
    errand_ask(errand, g_steal_pointer(&single->call), single->number);
}

static void hear_single(PsErrand *errand, GBytes *answer, const PsError *failure)
{
    const PsSingle *single = (PsSingle *)errand;
    size_t size = answer ? g_bytes_get_size(answer) : 0;
    PsError error;
    if (!failure && size != single->size) {
        error_format(&error, PS_PROTOCOL, "%s was answered with %zu bytes", errand->what, size);
        failure = &error;
    }
    if (!failure && size)
        memcpy(single->values, g_bytes_get_data(answer, NULL), size);
    errand_end(errand, failure);
}

static void end_single(PsErrand *errand, const PsError *error)
{
    g_clear_pointer(&((PsSingle *)errand)->call, call_free);
}

/* An errand of one call. Takes that over. */
static PsSingle *new_single(const PsErrandKind *kind, const char *what, PsCall *call)
{
    PsSingle *single = g_new(PsSingle, 1);
    *single = (PsSingle){{kind, g_strdup(what), .weight = call->weight}, call};
    return single;
}

/* ---- All-reduce and broadcast ---- */

static PsCall *new_share(const PsTerms *terms, const void *values, bool joins)
{
    Ps__V1__Collect message = PS__V1__COLLECT__INIT;
    message.kind = (Ps__V1__Collect__Kind)terms->kind;
    message.dtype = terms->dtype;
    message.count = (uint32_t)terms->count;
    message.root = terms->root;
    message.values = (ProtobufCBinaryData){values ? terms_size(terms) : 0, (uint8_t *)values};
    message.joins = joins;
    return call_new_control(OP_COLLECT, 0, 1, &message);
}

static void begin_collective(PsErrand *errand)
{
    ((PsSingle *)errand)->number = (uint64_t)++errand->mail->n_collectives;
    begin_single(errand);
}

static PsStatus check_collective(const PsClient *client, const PsTerms *terms, const void *values,
                                 PsError *error)
{
    const PsRules *rules = &client->config.rules;
    TRY(terms_check(terms, error));
    if (terms->count && !values)
        return error_set(error, PS_INVALID, "a buffer is NULL");
    if (terms->root && !rules->elastic && terms->root >= rules->n_trainers)
        return error_set(error, PS_INVALID, "there is no rank %u among %u trainers", terms->root,
                         rules->n_trainers);
    return PS_OK;
}

static PsStatus collect(PsClient *client, const char *what, PsTerms terms, void *values,
                        const PsCallOptions *options, PsError *error)
{
    static const PsErrandKind kind = {begin_collective, hear_single, end_single};
    TRY(client_check(client, error));
    if (check_collective(client, &terms, values, error) != PS_OK) {
        error_prefix(error, "%s", what);
        return errand_submit(client, NULL, options, error);
    }
    bool listens = terms.kind == COLLECT_BROADCAST && (int)terms.root != client->rank;
    PsSingle *single = new_single(&kind, what, new_share(&terms, listens ? NULL : values, false));
    single->values = values;
    single->size = terms_size(&terms);
    single->errand.busy = true;
    return errand_submit(client, &single->errand, options, error);
}

PsStatus ps_all_reduce(PsClient *client, void *values, size_t count, PsDtype dtype, PsCombine combine,
                       const PsCallOptions *options)
{
    PsError error;
    PsTerms terms = {combine == COLLECT_BROADCAST ? UINT32_MAX : combine, dtype, count};
    return api_return(collect(client, "all-reduce", terms, values, options, &error), &error);
}

PsStatus ps_broadcast(PsClient *client, void *values, size_t count, PsDtype dtype, int root,
                      const PsCallOptions *options)
{
    PsError error;
    PsTerms terms = {COLLECT_BROADCAST, dtype, count, (uint32_t)root};
    return api_return(collect(client, "broadcast", terms, values, options, &error), &error);
}

/* ---- Aborting a step ---- */

static PsStatus abort_step(PsClient *client, int64_t step, const char *reason, const PsCallOptions *options,
                           PsError *error)
{
    static const PsErrandKind kind = {begin_single, hear_single, end_single};
    TRY(client_check(client, error));
    g_autofree char *text = g_utf8_make_valid(reason, (gssize)strnlen(reason, MAX_REASON));
    Ps__V1__AbortStep message = PS__V1__ABORT_STEP__INIT;
    message.reason = text;
    g_autofree char *what = g_strdup_printf("aborting step %" PRId64, step);
    PsSingle *single =
        new_single(&kind, what, call_new_control(OP_ABORT_STEP, 0, client->n_shards, &message));
    single->number = (uint64_t)step;
    single->errand.busy = true;
    return errand_submit(client, &single->errand, options, error);
}

PsStatus ps_abort_step(PsClient *client, int64_t step, const char *reason, const PsCallOptions *options)
{
    PsError error;
    return api_return(abort_step(client, step, reason ?: "", options, &error), &error);
}

/* ---- Joining ---- */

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
    static const PsErrandKind flushing = {begin_single, hear_single, end_flush},
                              telling = {begin_single, hear_round, end_round};
    PsJoining *joining = &mail->joining;
    mail_advance(mail, driver_now(&mail->client->driver)); /* the takes go ahead of the flush */
    TRY(mail_check_open(mail, "join", error));
    joining->n_flushes++;
    PsCall *flush = call_new_control(OP_FLUSH, 0, mail->client->n_shards, NULL);
    errand_start(mail, &new_single(&flushing, "join", flush)->errand, NEVER);
    TRY(await(mail, is_quiet, timeout, deadline, error));

    uint8_t has_news = mail->n_events != joining->n_events_told;
    joining->n_events_told = mail->n_events;
    PsSingle *round =
        new_single(&telling, "join", new_share(&(PsTerms){PS_COMBINE_MAX, PS_UINT8, 1}, &has_news, true));
    round->number = (uint64_t)++joining->n_rounds;
    joining->in_round = true;
    errand_start(mail, &round->errand, NEVER);
    return PS_OK;
}

static PsStatus pass_rounds(PsMail *mail, PsTime timeout, PsError *error)
{
    PsJoining *joining = &mail->joining;
    PsTime deadline = MIN(driver_now(&mail->client->driver) + timeout, NEVER);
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
