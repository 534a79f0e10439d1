#include "server/engine/job.h"

PsJob *job_new(const char *name, PsShard shard, PsBudget *budget, const _Atomic PsTime *now)
{
    PsJob *job = g_new0(PsJob, 1);
    pthread_mutex_init(&job->lock, NULL);
    job->name = g_strdup(name);
    job->now = now;
    job->states = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    catalog_init(&job->catalog, shard, budget);
    claims_init(&job->claims, budget);
    return job;
}

void job_free(PsJob *job)
{
    g_clear_pointer(&job->run, run_free);
    claims_clear(&job->claims);
    catalog_clear(&job->catalog);
    g_hash_table_unref(job->states);
    g_free(job->name);
    g_free(job);
}

void job_begin_run(PsJob *job, uint64_t number, const PsRules *rules, int64_t step, const uint32_t *gone,
                   size_t n_gone)
{
    job->step = MAX(job->step, step);
    job->run = run_new(number, rules, job->step, gone, n_gone, *job->now);
    job->last_run = number;
    g_autofree char *description = rules_describe(rules);
    g_info("job '%s': a run begins after step %" PRId64 ": %s", job->name, job->step, description);
}

static void end_run(PsJob *job)
{
    job->last_failure = job->run->failure;
    if (job->last_failure.status != PS_OK)
        g_warning("job '%s': the run failed after step %" PRId64 ": %s", job->name, job->step,
                  job->last_failure.message);
    else
        g_info("job '%s': the run ended after step %" PRId64, job->name, job->step);
    g_clear_pointer(&job->run, run_free);
    claims_empty(&job->claims);
}

void job_commit_state(PsJob *job, uint32_t rank, GBytes *state)
{
    if (state)
        g_hash_table_insert(job->states, GUINT_TO_POINTER(rank), g_bytes_ref(state));
}

void job_count_overflows(PsJob *job, size_t n_overflows)
{
    if (n_overflows && atomic_fetch_add(&job->n_overflows, n_overflows) == 0)
        g_warning("job '%s': an update overflowed, and %zu elements were left unchanged; psctl status counts "
                  "further ones",
                  job->name, n_overflows);
}

static void apply_step(PsJob *job, int64_t step)
{
    g_autoptr(GPtrArray) contributions = run_take_contributions(job->run);
    PsTime began = *job->now;
    job->applying = true;
    pthread_mutex_unlock(&job->lock);
    job_count_overflows(job, contributions_apply(contributions));
    pthread_mutex_lock(&job->lock);
    job->applying = false;
    run_excuse(job->run, *job->now - began); /* this thread could not read its own client's pings meanwhile */
    job->step = step;
    claims_empty(&job->claims);
    for (size_t i = 0; i < contributions->len; i++) {
        const PsContribution *contribution = contributions->pdata[i];
        job_commit_state(job, contribution->rank, contribution->state);
    }
}

static void wake_all(PsJob *job)
{
    job->n_changes++;
    job->waits_on_time = false;
    for (PsWaiter *waiter; (waiter = queue_shift(&job->waiters));) {
        waiter->listed = false;
        waiter->wake(waiter->object);
    }
}

void job_settle(PsJob *job)
{
    if (job->applying)
        return; /* that thread settles when it is done */
    for (int64_t step; job->run && (step = run_closable_step(job->run, job->step)) > job->step;)
        apply_step(job, step);
    if (job->run && run_pass_barriers(job->run))
        claims_empty(&job->claims);
    if (job->run && run_is_over(job->run))
        end_run(job);
    wake_all(job);
}

void job_tick(PsJob *job)
{
    bool changed = job->run && !job->applying && run_tick(job->run, *job->now);
    if (catalog_tick(&job->catalog, *job->now) || changed || job->waits_on_time)
        job_settle(job);
}
