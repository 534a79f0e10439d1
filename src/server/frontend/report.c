#include "server/frontend/report.h"

#define MAX_LISTED_CLIENTS 8192

Ps__V1__Variable *report_variable(PsVariableReport *report, PsPart *part)
{
    part_describe(part, &report->info);
    report->definition = message_of_definition(&report->info.definition);
    ps__v1__variable__init(&report->message);
    report->message.definition = &report->definition;
    report->message.rows = report->info.stats.rows;
    report->message.bytes = report->info.stats.bytes;
    report->message.unadmitted = report->info.stats.unadmitted;
    report->message.expired = report->info.stats.expired;
    report->message.evicted = report->info.stats.evicted;
    return &report->message;
}

/* The job is locked, and `reply` has its ps.v1.Job. */
static GBytes *pack_with_run(Ps__V1__StatusReply *reply, const PsJob *job, PsTime now)
{
    const PsRun *run = job->run;
    g_autofree Ps__V1__Member *members = g_new(Ps__V1__Member, run->n_members);
    g_autoptr(GPtrArray) listed = g_ptr_array_new();
    int64_t awaited_step = 0, awaited_barrier = 0;
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsMember *member = &run->members[rank];
        if (member->state == MEMBER_VACANT)
            continue;
        Ps__V1__Member *message = &members[rank];
        ps__v1__member__init(message);
        g_ptr_array_add(listed, message);
        message->rank = rank;
        message->state = (Ps__V1__Member__State)member->state;
        message->name = (char *)member->name;
        message->step = member->step;
        message->barriers = member->barriers;
        message->waited = time_to_seconds(member->waited);
        message->waited_for = time_to_seconds(member->waited_for);
        if (!member->presence)
            continue;
        int64_t step = run_awaited_step(run, job->step, member->step);
        message->silent = time_to_seconds(MAX(now - member->presence->heard_at, 0));
        message->waits_at_step = step > 0;
        message->waits_at_barrier = member->barriers > run->barriers;
        awaited_step = MAX(awaited_step, step);
        awaited_barrier = MAX(awaited_barrier, member->barriers);
    }

    PsShortText mode;
    Ps__V1__Rules rules = message_of_rules(&run->rules, &mode);
    g_autoptr(GArray) slow = run_behind_step(run, awaited_step);
    g_autoptr(GArray) late = run_behind_barrier(run, awaited_barrier);
    Ps__V1__Run message = PS__V1__RUN__INIT;
    message.rules = &rules;
    message.number = run->number;
    message.timed = time_to_seconds(run->timed);
    message.members = (Ps__V1__Member **)listed->pdata;
    message.n_members = listed->len;
    message.step_holders = (uint32_t *)slow->data;
    message.n_step_holders = slow->len;
    message.barrier_holders = (uint32_t *)late->data;
    message.n_barrier_holders = late->len;
    reply->job->run = &message;
    GBytes *packed = message_pack(reply);
    reply->job->run = NULL;
    return packed;
}

static GBytes *pack_with_job(Ps__V1__StatusReply reply, PsJob *job, PsTime now)
{
    LOCK(&job->lock);
    job_time_waits(job);
    Ps__V1__Job message = PS__V1__JOB__INIT;
    message.name = job->name;
    message.identity = job->identity;
    message.step = job->step;
    message.variables = job->catalog.n_visible;
    message.last_failure = job->last_failure.message;
    message.dropped_gradients = job->n_dropped;
    message.refused_gradients = job->n_refused;
    message.overflows = job->n_overflows;
    message.skipped_steps = job->n_skipped;
    reply.job = job->identity ? &message : NULL;
    return job->identity && job->run ? pack_with_run(&reply, job, now) : message_pack(&reply);
}

GBytes *report_status(PsClientTable *clients, const char *job_name)
{
    PsEngine *engine = clients->engine;
    job_name = job_or_default(job_name);
    g_autoptr(GArray) connected = client_table_list(clients, job_name, MAX_LISTED_CLIENTS);
    g_autofree Ps__V1__Client **listed = g_new(Ps__V1__Client *, connected->len);
    for (size_t i = 0; i < connected->len; i++)
        listed[i] = &g_array_index(connected, Ps__V1__Client, i);
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        LOCK(&job->lock);
        if (job->identity)
            g_ptr_array_add(names, job->name);
    }

    Ps__V1__StatusReply reply = PS__V1__STATUS_REPLY__INIT;
    reply.version = PSD_VERSION;
    reply.shard = engine->shard.index;
    reply.shards = engine->shard.count;
    reply.memory_used = budget_used(&engine->budget);
    reply.memory_budget = engine->budget.limit;
    reply.clients = listed;
    reply.n_clients = connected->len;
    reply.jobs = (char **)names->pdata;
    reply.n_jobs = names->len;
    PsJob *job = engine_find_job(engine, job_name);
    return job ? pack_with_job(reply, job, engine->now) : message_pack(&reply);
}
