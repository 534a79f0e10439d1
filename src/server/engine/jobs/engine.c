#include "server/engine/jobs/engine.h"

#include "server/engine/jobs/sweeping.h"

/* About a millisecond of work. Handing a step to a worker and waking its trainer costs a tenth of that. */
#define MAX_SMALL_STEP (4 * MIB)

#define MAX_BACKGROUND_THREADS 64

PsPools pools_new(unsigned n_workers)
{
    return (PsPools){.workers = thread_pool_new("psd-worker", n_workers),
                     .background = thread_pool_new("psd-disk", MAX_BACKGROUND_THREADS)};
}

PsEngine *engine_new(PsShard shard, size_t memory, PsPools pools)
{
    PsEngine *engine = g_new(PsEngine, 1);
    *engine = (PsEngine){
        .shard = {shard.index, shard.count},
        .start = random_identity(),
        .budget = {.limit = memory, .lock = PTHREAD_MUTEX_INITIALIZER},
        .stop = STOP_INIT,
        .pools = pools,
        .limits = LIMITS_AT_MOST,
        .max_small_step = MAX_SMALL_STEP,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .jobs = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)job_free),
    };
    engine->lineage.origin = engine->start;
    engine->map = map_state_first(shard);
    replication_init(&engine->replication, &engine->clock);
    return engine;
}

void engine_give_up_alterations(PsEngine *engine)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsMaintenance *maintenance = job_maintenance(node->data);
        LOCK(job_mutex(node->data));
        maintenance_give_up_staging(maintenance);
        if (maintenance_activity(maintenance) == ACTIVITY_STAGED)
            succession_free(maintenance_end_hold(maintenance));
    }
}

/* Background work may close a step, and so give the workers more. Those may wait for cold rows, and go on
 * when the spill directory's threads have read them. */
void engine_finish_work(PsEngine *engine)
{
    thread_pool_finish(engine->pools.background);
    uint64_t n_turns = thread_pool_finish(engine->pools.workers);
    for (bool has_run = engine->spill.pool; has_run;) {
        thread_pool_finish(engine->spill.pool);
        uint64_t n_before = n_turns;
        has_run = (n_turns = thread_pool_finish(engine->pools.workers)) != n_before;
    }
}

void engine_free(PsEngine *engine)
{
    thread_pool_free(engine->pools.background);
    thread_pool_free(engine->pools.workers);
    g_hash_table_unref(engine->jobs);
    spill_directory_clear(&engine->spill);
    g_assert(budget_used(&engine->budget) == 0);
    g_free(engine);
}

void engine_tick(PsEngine *engine, PsTime elapsed)
{
    clock_advance(&engine->clock, elapsed);
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        job_tick(node->data);
        sweeping_tick(node->data, elapsed);
    }
}

PsStatus engine_outcome(PsEngine *engine, PsError *error)
{
    PsStatus status = PS_PENDING;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        LOCK(job_mutex(job));
        const PsHistory *history = job_history(job);
        if (job_run(job) || engine->clock.now < history->given_up_at)
            return PS_PENDING;
        const PsError *failure = &history->last_failure;
        if (history->given_up_at)
            status = error_set(error, failure->status ?: PS_TRAINER_LOST,
                               "job '%s': its run failed, and no other began: %s", job_name(job),
                               failure->status ? failure->message : "no trainer completed");
        else if (history->last_run && status == PS_PENDING)
            status = PS_OK;
    }
    return status;
}

bool engine_is_empty(PsEngine *engine)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        LOCK(job_mutex(node->data));
        if (job_step(node->data) || job_is_opened(node->data) || job_run(node->data) ||
            catalog_n_names(job_catalog(node->data)) > job_n_configured(node->data))
            return false;
    }
    return true;
}

bool engine_has_versions(PsEngine *engine)
{
    g_autoptr(GList) jobs = engine->is_follower ? engine_list_jobs(engine) : NULL;
    for (GList *node = jobs; node; node = node->next)
        if (!job_following(node->data)->n_versions)
            return false;
    return true;
}

PsStatus engine_check_writable(const PsEngine *engine, const char *what, PsError *error)
{
    if (!engine->is_follower)
        return PS_OK;
    return error_set(error, PS_MISUSE,
                     "this psd is a follower, which is only read; %s on the training shards", what);
}

PsJob *engine_find_job(PsEngine *engine, const char *name)
{
    LOCK(&engine->lock);
    return g_hash_table_lookup(engine->jobs, name);
}

/* A job that was dropped stays in the table, since sessions point to it. */
static bool exists(PsJob *job)
{
    LOCK(job_mutex(job));
    return job_identity(job) != 0;
}

static uint64_t count_jobs(PsEngine *engine)
{
    uint64_t count = 0;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next)
        count += exists(node->data);
    return count;
}

PsStatus engine_add_job(PsEngine *engine, const char *name, PsJob **jobp, PsError *error)
{
    PsJob *job = engine_find_job(engine, name);
    if (!job && engine->is_follower)
        return error_set(error, PS_NOT_FOUND, "this psd does not follow job '%s'; see its --follow-job",
                         name);
    if (!job || !exists(job))
        TRY(limit_check(count_jobs(engine), engine->limits.jobs, "jobs", "max-jobs", error));
    if (!job)
        TRY(limit_check_name(&engine->limits, name, error));
    *jobp = job ?: engine_adopt_job(engine, name);
    if (!job) /* now that a standby's sender can find it */
        items_note_change(job_items(*jobp));
    return PS_OK;
}

PsJob *engine_adopt_job(PsEngine *engine, const char *name)
{
    LOCK(&engine->lock);
    PsJob *job = g_hash_table_lookup(engine->jobs, name);
    if (!job) {
        job = job_new(name, &(PsResources){.shard = &engine->shard,
                                           .map = &engine->map,
                                           .budget = &engine->budget,
                                           .clock = &engine->clock,
                                           .replication = &engine->replication,
                                           .workers = engine->pools.workers,
                                           .spill = &engine->spill,
                                           .max_small_step = engine->max_small_step});
        g_hash_table_insert(engine->jobs, (char *)job_name(job), job);
    }
    return job;
}

size_t engine_n_jobs(PsEngine *engine)
{
    LOCK(&engine->lock);
    return g_hash_table_size(engine->jobs);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(job_name(a), job_name(b));
}

GList *engine_list_jobs(PsEngine *engine)
{
    LOCK(&engine->lock);
    return g_list_sort(g_hash_table_get_values(engine->jobs), compare_names);
}
