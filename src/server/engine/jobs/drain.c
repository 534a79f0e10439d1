#include "server/engine/jobs/drain.h"

static int64_t step_of(const PsMember *member, uint32_t drain)
{
    return member->pause.drain == drain ? MAX(member->step, member->pause.step) : member->step;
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
    if (run->rules.mode != MODE_SYNC)
        return slowest;
    g_autofree int64_t *steps = g_new(int64_t, run->n_members);
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        steps[rank] = step_of(&run->members[rank], drain);
        if (member_is_awaited(&run->members[rank]))
            slowest = MIN(slowest, steps[rank]);
    }
    if (!run->rules.quorum || run->rules.quorum > run->n_members)
        return slowest;
    qsort(steps, run->n_members, sizeof *steps, compare_descending);
    return MAX(slowest, steps[run->rules.quorum - 1]);
}

static PsStatus check_job(PsJob *job, uint32_t drain, PsError *error)
{
    LOCK(&job->lock);
    for (size_t i = 0; i < job->catalog.held->len; i++) { /* shard 0 may have released it already */
        const PsEntry *entry = job->catalog.held->pdata[i];
        if (*job->now < entry->holder->pauses_until)
            return error_set(error, PS_PENDING, "job '%s': variable '%s' is being declared", job->name,
                             entry->name);
    }
    const PsRun *run = job->run;
    if (!run)
        return PS_OK;
    int64_t last = last_step(run, drain);
    g_autoptr(GArray) running = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) unanswered = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t rank = 0; rank < run->n_members; rank++) {
        const PsMember *member = &run->members[rank];
        if (!member->presence || *job->now >= member->presence->pauses_until)
            continue;
        if (member->pause.drain != drain)
            g_array_append_val(running, rank);
        else if (member->pause.unanswered != INT64_MAX && member->pause.unanswered <= last)
            g_array_append_val(unanswered, rank);
    }
    g_autoptr(GString) text = g_string_new(NULL);
    run_describe_wait(run, running, "pause", text);
    run_describe_wait(run, unanswered, "hear from another shard", text);
    return text->len ? error_set(error, PS_PENDING, "job '%s': %s", job->name, text->str) : PS_OK;
}

PsStatus drain_check(PsEngine *engine, PsError *error)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next)
        TRY(check_job(node->data, engine->stop.drain, error));
    return PS_OK;
}
