/* The public functions that concern all trainers at once: ps_all_reduce(), ps_broadcast(), ps_abort_step()
 * and ps_join(). */
#include "client/api/client.h"
#include "client/mail/collectives.h"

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
    TRY(client_check(client, error));
    if (check_collective(client, &terms, values, error) != PS_OK) {
        error_prefix(error, "%s", what);
        return runtime_refuse(&client->runtime, NULL, error);
    }
    bool listens = terms.kind == COLLECT_BROADCAST && (int)terms.root != client->rank;
    return client_submit_task(client, mail_new_collective(&client->mail, what, &terms, values, listens),
                              options, error);
}

PsStatus ps_all_reduce(PsClient *client, void *values, size_t count, PsDtype dtype, PsCombine combine,
                       const PsCallOptions *options)
{
    PsError error;
    /* The number that stands for a broadcast is no PsCombine, and has to fail the check like any other. */
    PsTerms terms = {
        .kind = combine == COLLECT_BROADCAST ? UINT32_MAX : combine, .dtype = dtype, .count = count};
    return api_return(collect(client, "all-reduce", terms, values, options, &error), &error);
}

PsStatus ps_broadcast(PsClient *client, void *values, size_t count, PsDtype dtype, int root,
                      const PsCallOptions *options)
{
    PsError error;
    PsTerms terms = {.kind = COLLECT_BROADCAST, .dtype = dtype, .count = count, .root = (uint32_t)root};
    return api_return(collect(client, "broadcast", terms, values, options, &error), &error);
}

static PsStatus abort_step(PsClient *client, int64_t step, const char *reason, const PsCallOptions *options,
                           PsError *error)
{
    TRY(client_check(client, error));
    return client_submit_task(client, mail_new_step_abort(&client->mail, step, reason), options, error);
}

PsStatus ps_abort_step(PsClient *client, int64_t step, const char *reason, const PsCallOptions *options)
{
    PsError error;
    return api_return(abort_step(client, step, reason ?: "", options, &error), &error);
}

static PsStatus join_peers(PsClient *client, double seconds, PsError *error)
{
    PsTime timeout = 0;
    TRY(client_check_may_wait(client, "ps_join", error));
    TRY(client_read_timeout(client, seconds, &timeout, error));
    LOCK(&client->runtime.lock);
    return join_run(&client->join, timeout, error);
}

PsStatus ps_join(PsClient *client, double timeout)
{
    PsError error;
    return api_return(join_peers(client, timeout, &error) ?: runtime_wait(&client->runtime, false, &error),
                      &error);
}
