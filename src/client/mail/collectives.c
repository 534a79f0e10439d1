/* ps_all_reduce(), ps_broadcast() and ps_abort_step(). */
#include "client/api/client.h"
#include "client/mail/one_call.h"

/* ---- All-reduce and broadcast ---- */

static void begin_collective(PsErrand *errand)
{
    ((PsSingle *)errand)->number = (uint64_t)++errand->mail->n_collectives;
    single_begin(errand);
}

static PsStatus check_collective(const PsClient *client, const PsTerms *terms, const void *values,
                                 PsError *error)
{
    TRY(terms_check(terms, error));
    if (terms->count && !values)
        return error_set(error, PS_INVALID, "a buffer is NULL");
    return client_check_rank(client, terms->root, error);
}

static PsStatus collect(PsClient *client, const char *what, PsTerms terms, void *values,
                        const PsCallOptions *options, PsError *error)
{
    static const PsErrandKind kind = {begin_collective, single_hear, single_end};
    TRY(client_check(client, error));
    if (check_collective(client, &terms, values, error) != PS_OK) {
        error_prefix(error, "%s", what);
        return errand_submit(client, NULL, options, error);
    }
    bool listens = terms.kind == COLLECT_BROADCAST && (int)terms.root != client->rank;
    PsSingle *single = single_new(&kind, what, call_new_share(&terms, listens ? NULL : values, false));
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
    static const PsErrandKind kind = {single_begin, single_hear, single_end};
    TRY(client_check(client, error));
    g_autofree char *text = g_utf8_make_valid(reason, (gssize)strnlen(reason, MAX_REASON));
    Ps__V1__AbortStep message = PS__V1__ABORT_STEP__INIT;
    message.reason = text;
    g_autofree char *what = g_strdup_printf("aborting step %" PRId64, step);
    PsSingle *single =
        single_new(&kind, what, call_new_control(OP_ABORT_STEP, 0, client->n_shards, &message));
    single->number = (uint64_t)step;
    single->errand.busy = true;
    return errand_submit(client, &single->errand, options, error);
}

PsStatus ps_abort_step(PsClient *client, int64_t step, const char *reason, const PsCallOptions *options)
{
    PsError error;
    return api_return(abort_step(client, step, reason ?: "", options, &error), &error);
}
