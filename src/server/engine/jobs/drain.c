#include "server/engine/jobs/drain.h"

static int64_t step_of(const PsMember *member, uint32_t drain)
{
    int64_t step = member->marks[MARK_STEP];
    return member->pause.drain == drain ? MAX(step, member->pause.step) : step;
}

static int compare_descending(const void *a, const void *b)
{
    int64_t left = *(const int64_t *)a, right = *(const int64_t *)b;
    return (left < right) - (left > right);
}

/* The last step that shards may apply with what the trainers have sent. */
static int64_t last_step(const PsRun *run, uint32_t drain)
{
    int64_t slowest = INT64_MAX;
    const PsRules *rules = &run_info(run)->rules;
    uint32_t n_members = run_n_members(run);
    if (rules->mode != MODE_SYNC)
        return slowest;
    g_autofree int64_t *steps = g_new(int64_t, n_members);
    for (uint32_t rank = 0; rank < n_members; rank++) {
        steps[rank] = step_of(run_member(run, rank), drain);
        if (member_is_awaited(run_member(run, rank)))
            slowest = MIN(slowest, steps[rank]);
    }
    if (!rules->quorum || rules->quorum > n_members)
        return slowest;
    qsort(steps, n_members, sizeof *steps, compare_descending);
    return MAX(slowest, steps[rules->quorum - 1]);
}

static PsStatus check_job(PsJob *job, uint32_t drain, PsTime now, PsError *error)
{
    LOCK(job_mutex(job));
    const char *variable = catalog_find_unpaused(job_catalog(job), now); /* shard 0 may have released it */
    if (variable)
        return error_set(error, PS_PENDING, "job '%s': variable '%s' is being declared", job_name(job),
                         variable);
    if (maintenance_activity(job_maintenance(job)) == ACTIVITY_STAGED) /* other shards may be committing */
        return error_set(error, PS_PENDING, "job '%s': a variable is being altered", job_name(job));
    const PsRun *run = job_run(job);
    if (!run)
        return PS_OK;
    int64_t last = last_step(run, drain);
    g_autoptr(GArray) running = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) unanswered = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < run_n_members(run); rank++) {
        const PsMember *member = run_member(run, rank);
        if (!member->lease || now >= member->lease->pauses_until)
            continue;
        if (member->pause.drain != drain)
            g_array_append_val(running, rank);
        else if (member->pause.unanswered != INT64_MAX && member->pause.unanswered <= last)
            g_array_append_val(unanswered, rank);
    }
    g_autoptr(GString) text = g_string_new(NULL);
    run_describe_wait(run, running, "pause", text);
    run_describe_wait(run, unanswered, "hear from another shard", text);
    return text->len ? error_set(error, PS_PENDING, "job '%s': %s", job_name(job), text->str) : PS_OK;
}

PsStatus drain_check(PsEngine *engine, PsError *error)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next)
        TRY(check_job(node->data, engine->stop.drain, engine->clock.now, error));
    return PS_OK;
}
