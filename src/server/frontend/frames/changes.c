#include "server/frontend/frames/changes.h"

#include "server/checkpoint/erasing.h"
#include "server/engine/sessions/altering.h"
#include "server/engine/sessions/holding.h"
#include "server/engine/sessions/scanning.h"

PsStatus serve_hold(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Hold *request = message;
    PsSession *session = operation->remote->session;
    if (!request->ticket || (unsigned)request->phase > PS__V1__HOLD__PHASE__PHASE_RELEASE)
        return error_set(error, PS_INVALID, "a hold needs a known phase, and a ticket");
    if (request->phase == PS__V1__HOLD__PHASE__PHASE_RELEASE)
        return session_release_hold(session, request->ticket, error);
    if (request->phase == PS__V1__HOLD__PHASE__PHASE_RENEW) {
        session_renew_hold(session, request->ticket);
        return PS_OK;
    }
    Ps__V1__Hold answer = PS__V1__HOLD__INIT;
    answer.step = operation->record->step;
    TRY(session_hold(session, request->ticket, &answer.step, error));
    return operation_answer(operation, &answer, error);
}

static bool has_optimizer(const Ps__V1__Alter *request)
{
    return request->optimized_case == PS__V1__ALTER__OPTIMIZED_OPTIMIZER;
}

static PsStatus serve_trial(PsOperation *operation, const Ps__V1__Alter *request, PsError *error)
{
    PsAlteration training = PS_ALTERATION_INIT;
    training.optimizer = request->optimizer;
    training.reduce = (PsReduce)request->reduce;
    training.scale = request->scale;
    training.on_arrival = request->on_arrival;
    training.not_on_arrival = request->not_on_arrival;
    PsTrial trial = {.ticket = request->ticket,
                     .step = request->step,
                     .name = request->name,
                     .training = has_optimizer(request) ? &training : NULL,
                     .admits_tunes = request->admits_tunes};
    PsTrialResult result;
    TRY(session_try_alteration(operation->remote->session, &trial, &result, error));
    Ps__V1__Definition described = message_of_definition(&result.definition);
    Ps__V1__AlterTrial answer = PS__V1__ALTER_TRIAL__INIT;
    answer.definition = &described;
    answer.retrains = result.retrains;
    answer.tunes = result.tunes;
    return operation_answer(operation, &answer, error);
}

PsStatus serve_alter(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Alter *request = message;
    if (request->trial && request->commits)
        return session_try_commit(operation->remote->session, request->ticket, error);
    if (request->trial)
        return serve_trial(operation, request, error);
    if (request->commits)
        return session_commit_alteration(operation->remote->session, request->ticket, error);
    PsDefinition definition;
    TRY(message_to_definition(request->definition, &definition, error));
    return session_stage_alteration(operation->remote->session, request->ticket, request->step, &definition,
                                    has_optimizer(request), error);
}

#define MAX_CONNECTED_FOLLOWERS 256 /* that an answer names */

static void add_follower(GPtrArray *listed, char *address, uint64_t disk)
{
    Ps__V1__KnownFollower message = PS__V1__KNOWN_FOLLOWER__INIT;
    message.address = address;
    message.disk = disk;
    g_ptr_array_add(listed, g_memdup2(&message, sizeof message));
}

/* Their addresses. */
static GPtrArray *list_connected_followers(PsJob *job)
{
    GPtrArray *addresses = g_ptr_array_new_with_free_func(g_free);
    LOCK(job_mutex(job));
    QUEUE_EACH (node, job_subscriptions(job)) {
        const PsSubscription *subscription = node->data;
        if (*subscription->follower && addresses->len < MAX_CONNECTED_FOLLOWERS)
            g_ptr_array_add(addresses, g_strdup(subscription->follower));
    }
    return addresses;
}

static PsStatus answer_erasure(PsOperation *operation, const Ps__V1__Erase *request,
                               const PsEraseResult *result, PsError *error)
{
    PsJob *job = session_job(operation->remote->session);
    PsKnownFollowers *known = checkpoints_known_followers(operation->clients->checkpoints);
    for (size_t i = 0; i < request->n_forget; i++)
        known_followers_forget(known, job_name(job), request->forget[i]);
    g_autoptr(GPtrArray) followers = known_followers_list(known, job_name(job));
    g_autoptr(GPtrArray) connected = list_connected_followers(job),
                         listed = g_ptr_array_new_with_free_func(g_free);
    for (size_t i = 0; i < followers->len; i++) {
        const PsKnownFollower *follower = followers->pdata[i];
        add_follower(listed, follower->address, follower->disk);
    }
    for (size_t i = 0; i < connected->len; i++)
        add_follower(listed, connected->pdata[i], 0);
    Ps__V1__KnownFollower own = PS__V1__KNOWN_FOLLOWER__INIT;
    own.address = job_following(job) ? job_following(job)->address : NULL;
    own.disk = operation->clients->engine->follower_disk;
    Ps__V1__Erasure answer = PS__V1__ERASURE__INIT;
    answer.found = result->found;
    answer.rows = result->n_rows;
    answer.rewritten = result->n_rewritten;
    answer.followers = (Ps__V1__KnownFollower **)listed->pdata;
    answer.n_followers = listed->len;
    answer.own = own.address ? &own : NULL;
    return operation_answer(operation, &answer, error);
}

PsStatus serve_erase(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Erase *request = message;
    PsSession *session = operation->remote->session;
    PsEngine *engine = session_engine(session);
    if (!*request->name)
        return id_uploads_add(session_id_uploads(session), &engine->budget, shard_now(&engine->shard).count,
                              request->ticket, request->ids, request->n_ids, error);
    PsEraseRequest erasure = {
        .ticket = request->ticket, .step = request->step, .table = request->name, .n_ids = request->total};
    PsEraseResult result;
    TRY(session_erase(session, operation->clients->checkpoints, &erasure, &result, error));
    return answer_erasure(operation, request, &result, error);
}

/* A message with what it points to. */
typedef struct {
    Ps__V1__Distribution message;
    uint32_t buckets[N_DISTRIBUTION_BUCKETS];
    uint64_t counts[N_DISTRIBUTION_BUCKETS];
} PsDistributionReport;

static Ps__V1__Distribution *report_distribution(PsDistributionReport *report,
                                                 const PsDistribution *distribution)
{
    Ps__V1__Distribution *message = &report->message;
    ps__v1__distribution__init(message);
    for (uint32_t bucket = 0; bucket < N_DISTRIBUTION_BUCKETS; bucket++) {
        if (!distribution->counts[bucket])
            continue;
        report->buckets[message->n_buckets++] = bucket;
        report->counts[message->n_counts++] = distribution->counts[bucket];
    }
    message->buckets = report->buckets;
    message->counts = report->counts;
    message->min = distribution->min;
    message->max = distribution->max;
    return message;
}

PsStatus serve_inspect(PsOperation *operation, const void *message, PsError *error)
{
    Ps__V1__Inspection answer = PS__V1__INSPECTION__INIT;
    answer.next = ((const Ps__V1__Inspect *)message)->position;
    g_autofree PsSurvey *survey = NULL;
    PsTraffic traffic;
    PsDefinition definition;
    TRY(session_survey(operation->remote->session, operation->record->variable, &answer.next, &survey,
                       &traffic, &definition, error));
    answer.age_unit = definition.expire_seconds ? PS__V1__INSPECTION__AGE_UNIT__AGE_UNIT_SECONDS
                      : definition.expire_steps ? PS__V1__INSPECTION__AGE_UNIT__AGE_UNIT_STEPS
                      : definition.max_rows     ? PS__V1__INSPECTION__AGE_UNIT__AGE_UNIT_WRITES
                                                : PS__V1__INSPECTION__AGE_UNIT__AGE_UNIT_NONE;
    g_autofree PsDistributionReport *reports = g_new(PsDistributionReport, 2);
    answer.rows = survey->n_rows;
    answer.top_ids = survey->top_ids;
    answer.top_updates = survey->top_updates;
    answer.n_top_ids = answer.n_top_updates = survey->n_top;
    answer.ages = report_distribution(&reports[0], &survey->ages);
    answer.norms = report_distribution(&reports[1], &survey->norms);
    answer.reads = traffic.reads;
    answer.misses = traffic.misses;
    answer.writes = traffic.writes;
    return operation_answer(operation, &answer, error);
}
