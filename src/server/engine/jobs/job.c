#include "server/engine/jobs/job.h"

#include "server/checkpoint/checkpointer.h"

#define TIDYING ((size_t)1 << 19) /* the effort of one tick, some milliseconds */

PsJob *job_new(const char *name, PsShard shard, PsBudget *budget, const PsStorage *storage,
               const _Atomic PsTime *now)
{
    PsJob *job = g_new0(PsJob, 1);
    pthread_mutex_init(&job->lock, NULL);
    job->name = g_strdup(name);
    job->now = now;
    job->states = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    job->retired = g_array_new(false, false, sizeof(uint32_t));
    job->configured = g_array_new(false, false, sizeof(PsDefinition));
    job->generation = FIRST_GENERATION;
    job->storage = storage;
    job->keeping.listing = g_array_new(false, false, sizeof(PsCheckpointInfo));
    job->keeping.damaged = g_array_new(false, false, sizeof(uint64_t));
    store_init(&job->store, budget, &job->step);
    catalog_init(&job->catalog, shard, &job->store);
    claims_init(&job->claims, budget);
    return job;
}

void job_free(PsJob *job)
{
    g_clear_pointer(&job->run, run_free);
    claims_clear(&job->claims);
    catalog_clear(&job->catalog);
    g_hash_table_unref(job->states);
    g_array_unref(job->keeping.listing);
    g_array_unref(job->keeping.damaged);
    g_array_unref(job->retired);
    g_array_unref(job->configured);
    g_free(job->name);
    g_free(job);
}

static void skip_steps(PsJob *job, int64_t first, int64_t last, const char *why)
{
    job->n_skipped += (uint64_t)(last - first + 1);
    if (first == last)
        JOB_LOG(WARNING, job, "this shard SKIPPED step %" PRId64 ": %s", first, why);
    else
        JOB_LOG(WARNING, job, "this shard SKIPPED steps %" PRId64 " to %" PRId64 ": %s", first, last, why);
}

/* From here on, the past of the job no longer bears on how the next run begins. */
static void begin_generation(PsJob *job)
{
    job->generation++;
    job->was_sync = job->lacks_step = false;
    job->keeping.restarted = job->keeping.rolled_back = false;
    job->keeping.loaded = 0;
}

void job_begin_run(PsJob *job, uint64_t number, const PsRules *rules, int64_t step, PsRunOrigin origin)
{
    if (job->step < step && !origin.in_step && !origin.rolled_back)
        skip_steps(job, job->step + 1, step,
                   job->keeping.restarted
                       ? "it restarted behind another shard, and the trainers continue"
                       : "another shard got further in the last run, and the trainers continue");
    begin_generation(job);
    job->step = MAX(job->step, step);
    job->run = run_new(number, rules, job->step, *job->now);
    job->run->origin = origin;
    job->run->serial = job->generation;
    job->last_run = number;
    job->was_sync = rules->mode == MODE_SYNC;
    g_autofree char *description = rules_describe(rules);
    JOB_LOG(INFO, job, "a run begins after step %" PRId64 ": %s", job->step, description);
}

static void end_run(PsJob *job)
{
    g_array_unref(job->retired);
    job->retired = run_retired(job->run);
    job->last_failure = job->run->failure;
    bool completed = false; /* an elastic run also ends, with no failure, when all its trainers are lost */
    for (uint32_t rank = 0; rank < job->run->n_members; rank++)
        completed |= job->run->members[rank].state == MEMBER_COMPLETED;
    job->given_up_at =
        completed && job->last_failure.status == PS_OK ? 0 : *job->now + job->run->rules.join_timeout;
    if (job->last_failure.status == PS_STOPPED)
        JOB_LOG(INFO, job, "the run ended after step %" PRId64 ": %s", job->step, job->last_failure.message);
    else if (job->last_failure.status != PS_OK)
        JOB_LOG(WARNING, job, "the run failed after step %" PRId64 ": %s", job->step,
                job->last_failure.message);
    else
        JOB_LOG(INFO, job, "the run ended after step %" PRId64, job->step);
    g_clear_pointer(&job->run, run_free);
    claims_empty(&job->claims);
    job->generation++;
}

void job_await_applied(PsJob *job)
{
    while (job->applying) {
        pthread_mutex_unlock(&job->lock);
        sched_yield();
        pthread_mutex_lock(&job->lock);
    }
}

void job_empty(PsJob *job, const void *loader, const char *notice)
{
    PsError fate;
    error_format(&fate, PS_RESTARTED, "%s", notice);
    pthread_mutex_lock(&job->lock);
    job->keeping.loader = loader;
    job->keeping.incomplete = true;
    job->keeping.base = job->keeping.saved = (PsBase){0};
    QUEUE_EACH (node, &job->attached)
        presence_eject(node->data, &fate);
    if (job->run)
        run_fail(job->run, &fate);
    job_await_applied(job); /* the last step, since the run is over */
    job_settle(job);
    begin_generation(job);
    job->n_skipped = 0;
    job->identity = 0;
    job->opened = false;
    job->step = 0;
    g_hash_table_remove_all(job->states);
    g_autoptr(GPtrArray) parts = catalog_remove(&job->catalog, NULL);
    pthread_mutex_unlock(&job->lock);
    for (size_t i = 0; i < parts->len; i++)
        part_discard(parts->pdata[i]);
    g_ptr_array_set_size(parts, 0);
    pages_trim();
}

PsStatus job_start_over(PsJob *job, PsError *error)
{
    job->identity = job->catalog.shard.index ? IDENTITY_UNCLAIMED : random_identity();
    for (size_t i = 0; i < job->configured->len; i++)
        TRY(catalog_declare(&job->catalog, &g_array_index(job->configured, PsDefinition, i), 0, NULL,
                            &(PsEntry *){NULL}, &(bool){false}, error));
    return PS_OK;
}

void job_commit_state(PsJob *job, uint32_t rank, GBytes *state)
{
    if (state)
        g_hash_table_insert(job->states, GUINT_TO_POINTER(rank), g_bytes_ref(state));
}

void job_count_overflows(PsJob *job, size_t n_overflows)
{
    if (n_overflows && atomic_fetch_add(&job->n_overflows, n_overflows) == 0)
        JOB_LOG(WARNING, job,
                "an update overflowed, and %zu elements were left unchanged; psctl status counts "
                "further ones",
                n_overflows);
}

/* The trainers were told that their gradients are accepted, so the run ends, and they choose how to go on. */
static void fail_step(PsJob *job, int64_t step, const PsError *cause)
{
    skip_steps(job, step, step, cause->message);
    job->lacks_step = true;
    PsError failure;
    error_format(&failure, PS_RESTARTED,
                 "shard %u could apply step %" PRId64 " only in part: %s; recover, or connect again",
                 job->catalog.shard.index, step, cause->message);
    run_fail(job->run, &failure);
}

static void apply_step(PsJob *job, int64_t step)
{
    g_autoptr(GPtrArray) contributions = run_take_contributions(job->run);
    job->n_dropped += contributions_count_void(contributions);
    PsTime began = *job->now;
    job->applying = true;
    job->applying_step = step;
    pthread_mutex_unlock(&job->lock);
    PsError error;
    size_t n_overflows = 0;
    PsStatus status = contributions_apply(contributions, &n_overflows, &error);
    job_count_overflows(job, n_overflows);
    pthread_mutex_lock(&job->lock);
    if (status != PS_OK)
        fail_step(job, job->step + 1, &error);
    if (job->step + (contributions->len > 0) < step)
        skip_steps(job, job->step + (contributions->len > 0) + 1, step,
                   "the trainers went on from another shard's step before any gradient came here");
    job->applying = false;
    run_excuse(job->run, *job->now - began); /* this thread could not read its own client's pings meanwhile */
    job->step = step;
    claims_empty(&job->claims);
    for (size_t i = 0; i < contributions->len; i++) {
        const PsContribution *contribution = contributions->pdata[i];
        job_commit_state(job, contribution->rank, contribution->state);
    }
}

void job_wake_ranks(PsJob *job, uint64_t ranks)
{
    if (!ranks)
        return;
    job->n_changes++;
    QUEUE_EACH (node, &job->waiters) {
        PsWaiter *waiter = node->data;
        if (!(ranks >> waiter->rank % 64 & 1))
            continue;
        queue_unlink(&job->waiters, node);
        waiter->listed = false;
        waiter->wake(waiter->object);
    }
}

void job_wake_all(PsJob *job)
{
    job->waits_on_time = false;
    job_wake_ranks(job, UINT64_MAX);
}

static int64_t next_step(PsJob *job)
{
    /* A checkpoint that was prepared before a shard restarted cannot be finished. */
    if (job->run->failure.status == PS_RESTARTED || job->run->failure.status == PS_STOPPED)
        job->keeping.holds = false;
    int64_t step = job->altering ? job->step : run_closable_step(job->run, job->step);
    return job->keeping.holds ? MIN(step, job->keeping.hold_step) : step;
}

void job_time_waits(PsJob *job)
{
    if (job->run)
        run_time_waits(job->run, job->step, job->stopwatch ? job->stopwatch() : *job->now);
}

void job_settle(PsJob *job)
{
    job_time_waits(job);
    if (job->applying)
        return; /* that thread settles when it is done */
    for (int64_t step; job->run && (step = next_step(job)) > job->step;)
        apply_step(job, step);
    if (job->run && run_pass_barriers(job->run))
        claims_empty(&job->claims);
    if (job->run && g_hash_table_size(job->run->collectives))
        run_pass_rounds(job->run);
    if (job->run && run_is_over(job->run) && run_closable_step(job->run, job->step) == job->step)
        end_run(job);
    job_time_waits(job);
    job_wake_all(job);
}

void job_tick(PsJob *job)
{
    bool changed = job->run && !job->applying && run_tick(job->run, *job->now);
    changed |= keeper_tick(job);
    if (catalog_tick(&job->catalog, *job->now) || changed || job->waits_on_time)
        job_settle(job);
}

static GPtrArray *list_tables_to_tidy(PsJob *job)
{
    LOCK(&job->lock);
    GPtrArray *parts =
        catalog_list(&job->catalog, "", job->store.needs_sweeping && !job->keeping.incomplete ? SIZE_MAX : 0);
    for (guint i = parts->len; i-- > 0;) {
        const PsDefinition *definition = &((PsPart *)parts->pdata[i])->definition;
        if (!definition->expire_steps && !definition->max_rows)
            g_ptr_array_remove_index_fast(parts, i);
    }
    return parts;
}

void job_tidy(PsJob *job)
{
    g_autoptr(GPtrArray) parts = list_tables_to_tidy(job);
    for (size_t i = 0; i < parts->len; i++) {
        PsPart *part = parts->pdata[i];
        if (part_enter(part, &(PsError){0}) != PS_OK)
            continue;
        table_sweep(part->table, TIDYING / parts->len + 1);
        part_leave(part);
    }
}
