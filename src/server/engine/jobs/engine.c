#include "server/engine/jobs/engine.h"

#include "server/checkpoint/checkpointer.h"

PsEngine *engine_new(PsShard shard, size_t memory)
{
    PsEngine *engine = g_new(PsEngine, 1);
    *engine = (PsEngine){
        .shard = shard,
        .budget = {memory},
        .claim = FILE_CLOSED,
        .limits = LIMITS_AT_MOST,
        .stop = STOP_INIT,
        .start = random_identity(),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .jobs = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)job_free),
    };
    return engine;
}

void engine_free(PsEngine *engine)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next)
        keeper_finish(node->data);
    g_hash_table_unref(engine->jobs);
    file_close(&engine->claim);
    g_assert(budget_used(&engine->budget) == 0);
    g_free(engine);
}

void engine_tick(PsEngine *engine, PsTime elapsed)
{
    engine->now += elapsed;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        job_tidy(job);
        LOCK(&job->lock);
        job_tick(job);
    }
}

PsStatus engine_check_sound(PsEngine *engine, PsError *error)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        LOCK(&job->lock);
        const PsError *broken = &job->keeping.broken;
        if (broken->status != PS_OK && !job->keeping.busy)
            return error_set(error, broken->status, "job '%s' could not be restored: %s", job->name,
                             broken->message);
    }
    return PS_OK;
}

PsStatus engine_outcome(PsEngine *engine, PsError *error)
{
    PsStatus status = PS_PENDING;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsJob *job = node->data;
        LOCK(&job->lock);
        if (job->run || engine->now < job->given_up_at)
            return PS_PENDING;
        const PsError *failure = &job->last_failure;
        if (job->given_up_at)
            status = error_set(error, failure->status ?: PS_TRAINER_LOST,
                               "job '%s': its run failed, and no other began: %s", job->name,
                               failure->status ? failure->message : "no trainer completed");
        else if (job->last_run && status == PS_PENDING)
            status = PS_OK;
    }
    return status;
}

PsJob *engine_find_job(PsEngine *engine, const char *name)
{
    LOCK(&engine->lock);
    return g_hash_table_lookup(engine->jobs, name);
}

/* A job that was dropped stays in the table, since sessions point to it. */
static bool exists(PsJob *job)
{
    LOCK(&job->lock);
    return job->identity != 0;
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
    if (!job || !exists(job))
        TRY(limit_check(count_jobs(engine), engine->limits.jobs, "jobs", "max-jobs", error));
    LOCK(&engine->lock);
    job = g_hash_table_lookup(engine->jobs, name);
    if (!job) {
        TRY(limit_check_name(&engine->limits, name, error));
        job = job_new(name, engine->shard, &engine->budget, &engine->storage, &engine->now);
        job->stopwatch = engine->stopwatch;
        g_hash_table_insert(engine->jobs, job->name, job);
    }
    *jobp = job;
    return PS_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const PsJob *)a)->name, ((const PsJob *)b)->name);
}

GList *engine_list_jobs(PsEngine *engine)
{
    LOCK(&engine->lock);
    return g_list_sort(g_hash_table_get_values(engine->jobs), compare_names);
}
