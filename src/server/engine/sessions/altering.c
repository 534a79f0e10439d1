#include "server/engine/sessions/altering.h"

#include "server/base/progress.h"
#include "server/engine/jobs/hold.h"

#define EVICTED_AT_ONCE 16384 /* writers that add rows wait for so many */

/* The job is locked. */
static PsStatus find_part(PsJob *job, const char *name, PsPart **partp, PsError *error)
{
    *partp = catalog_find(job_catalog(job), name);
    return *partp ? PS_OK : error_set(error, PS_NOT_FOUND, "no such variable has been declared");
}

/* ---- The trial ---- */

/* A variable goes on combining gradients as it did, unless the alteration says how. */
static PsStatus give_optimizer(const PsPart *part, const PsAlteration *training, PsDefinition *definition,
                               PsError *error)
{
    const PsDefinition *old = &part->definition;
    const PsOptimizerKind *old_kind = part->optimizer.kind;
    PsOptimizer optimizer;
    TRY(optimizer_parse(&optimizer, training->optimizer, error));
    PsSpec spec = definition_spec(old);
    bool goes_on = old_kind && optimizer.kind,
         keeps_reduce = goes_on && old_kind->sums == optimizer.kind->sums;
    spec.optimizer = training->optimizer;
    spec.on_arrival = training->on_arrival || (goes_on && old->on_arrival && !training->not_on_arrival);
    spec.reduce = training->reduce ?: keeps_reduce ? old->reduce : optimizer_default_reduce(&optimizer);
    spec.scale = training->scale ?: goes_on && spec.reduce == old->reduce ? old->scale : 1;
    TRY(definition_init(definition, old->name, old->shape, old->n_dims, (int64_t)old->width, &spec, error));
    definition->revision = old->revision;
    return part_complete_definition(definition, &optimizer, error);
}

PsStatus session_try_alteration(PsSession *session, const PsTrial *trial, PsTrialResult *result,
                                PsError *error)
{
    TRY(session_find_job(session, false, error));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    TRY(hold_reach(job, trial->ticket, trial->step, session_waiter(session), error));
    maintenance_hold_tunes(job_maintenance(job), !trial->admits_tunes);
    PsPart *part = NULL;
    TRY(find_part(job, trial->name, &part, error));
    PsPartInfo info;
    part_describe(part, &info);
    *result = (PsTrialResult){.definition = info.definition, .tunes = part->tunes};
    if (trial->training)
        TRY(give_optimizer(part, trial->training, &result->definition, error));
    result->retrains = (*result->definition.optimizer || part->optimizer.kind) &&
                       !definitions_are_equal(&result->definition, &info.definition);
    return PS_OK;
}

/* ---- Staging ---- */

typedef struct {
    PsJob *job;
    PsPart *old;
    PsDefinition definition;
    bool keeps_optimizer;
    const atomic_bool *is_given_up;
} PsStaging;

static void free_staging(void *object)
{
    g_autofree PsStaging *staging = object;
    part_unref(staging->old);
}

static PsStatus prepare(const PsStaging *staging, PsSuccession **successionp, PsError *error)
{
    PsPart *part = NULL;
    TRY(part_new_successor(&staging->definition, staging->old, &part, error));
    PsSuccession *succession = *successionp = succession_new(staging->old, part);
    succession_begin(succession);
    if (staging->keeps_optimizer) {
        PsOptimizer tuned = part_optimizer(staging->old);
        part_set_optimizer(part, &tuned);
    }
    {
        LOCK(job_mutex(staging->job));
        maintenance_wake(job_maintenance(staging->job)); /* readers may have found the old part closed */
    }
    return succession_prepare(succession, staging->is_given_up, error);
}

/* Whoever gives an alteration up holds the job's lock, so none becomes staged afterwards. */
static PsStatus keep_staged(PsJob *job, PsSuccession *succession, PsError *error)
{
    LOCK(job_mutex(job));
    TRY(handover_go_on(&succession->handover, error));
    maintenance_stage(job_maintenance(job), succession);
    return PS_OK;
}

static PsStatus stage(void *object, PsError *error)
{
    const PsStaging *staging = object;
    PsJob *job = staging->job;
    PsSuccession *succession = NULL;
    PsStatus status = prepare(staging, &succession, error) ?: keep_staged(job, succession, error);
    if (status == PS_OK)
        return PS_OK;
    if (succession) {
        succession_give_up(succession);
        succession_free(succession);
    }
    LOCK(job_mutex(job));
    maintenance_set(job_maintenance(job), ACTIVITY_NONE, 0);
    job_advance(job);
    return status;
}

static PsStatus check_alterable(const PsDefinition *old, const PsDefinition *definition, PsError *error)
{
    if (old->width ? !definition->width : !definitions_have_same_shape(old, definition))
        return error_set(error, PS_CONFLICT, "its shape and its dtype cannot be altered");
    if (!g_str_equal(old->init, definition->init) || old->seed != definition->seed)
        return error_set(error, PS_CONFLICT, "its initializer and its seed cannot be altered");
    if (definition->revision <= old->revision)
        return error_set(error, PS_CONFLICT, "an alteration must raise its revision");
    return PS_OK;
}

static PsStatus begin_staging(PsSession *session, uint64_t ticket, int64_t step,
                              const PsDefinition *definition, bool retrains, PsError *error)
{
    TRY(session_find_job(session, false, error));
    TRY(session_await_background_idle(session));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    TRY(hold_reach(job, ticket, step, session_waiter(session), error));
    if (job_resources(job)->map->move)
        return error_set(error, PS_CONFLICT, "the number of shards is being changed; alter it afterwards");
    PsPart *old = NULL;
    TRY(find_part(job, definition->name, &old, error));
    TRY(check_alterable(&old->definition, definition, error));

    /* A shard that has missed an earlier alteration may have missed a new optimizer with it. */
    bool has_missed = definition->revision > old->definition.revision + 1;
    PsStaging *staging = g_new(PsStaging, 1);
    *staging = (PsStaging){.job = job,
                           .old = part_ref(old),
                           .definition = *definition,
                           .keeps_optimizer = !retrains && !has_missed,
                           .is_given_up = maintenance_begin_staging(job_maintenance(job))};
    if (staging->keeps_optimizer) /* as declared, which decides what states it has */
        memcpy(staging->definition.optimizer, old->definition.optimizer, sizeof old->definition.optimizer);
    session_start_background(session, (PsWork){stage, staging, free_staging});
    return PS_OK;
}

PsStatus session_stage_alteration(PsSession *session, uint64_t ticket, int64_t step,
                                  const PsDefinition *definition, bool retrains, PsError *error)
{
    if (!session_has_background(session, stage))
        TRY(begin_staging(session, ticket, step, definition, retrains, error));
    return session_poll_background(session, stage, NULL, error);
}

/* ---- The commit ---- */

typedef struct {
    PsJob *job;
    PsSuccession *succession;
} PsCommitting;

static void publish(PsJob *job, PsSuccession *succession)
{
    const PsDefinition *definition = &succession->part->definition;
    g_autofree char *text = definition_describe_whole(definition);
    LOCK(job_mutex(job));
    catalog_replace(job_catalog(job), succession);
    succession_publish(succession);
    JOB_LOG(INFO, job_name(job), "after step %" PRId64 ", variable '%s' is altered to %s", job_step(job),
            definition->name, text);
    maintenance_set(job_maintenance(job), ACTIVITY_EVICTING, 0);
    job_advance(job);
}

/* Training goes on meanwhile, and the activity keeps snapshots and drops away from the part. */
static void evict_to_limit(PsJob *job, PsPart *part)
{
    for (uint64_t n_left = part_stats(part).rows; n_left; n_left -= MIN(n_left, EVICTED_AT_ONCE)) {
        part_evict(part, EVICTED_AT_ONCE);
        progress_note();
    }
    LOCK(job_mutex(job));
    maintenance_set(job_maintenance(job), ACTIVITY_NONE, 0);
}

static PsStatus commit(void *object, PsError *error)
{
    const PsCommitting *committing = object;
    g_autoptr(PsSuccession) succession = committing->succession;
    succession_commit(succession);
    publish(committing->job, succession);
    succession_finish(succession);
    evict_to_limit(committing->job, succession->part);
    return PS_OK;
}

/* The job is locked. */
static PsStatus check_staged(PsJob *job, uint64_t ticket, PsError *error)
{
    if (maintenance_is(job_maintenance(job), ACTIVITY_STAGED, ticket))
        return PS_OK;
    TRY(maintenance_check_interrupted(job_maintenance(job), ticket, error));
    return error_set(error, PS_TIMEOUT, "the alteration is not staged here, or was too long ago");
}

PsStatus session_try_commit(PsSession *session, uint64_t ticket, PsError *error)
{
    TRY(session_find_job(session, false, error));
    LOCK(job_mutex(session_job(session)));
    hold_renew(session_job(session), ticket);
    return check_staged(session_job(session), ticket, error);
}

PsStatus session_commit_alteration(PsSession *session, uint64_t ticket, PsError *error)
{
    if (!session_has_background(session, commit)) {
        TRY(session_find_job(session, false, error));
        TRY(session_await_background_idle(session));
        PsJob *job = session_job(session);
        LOCK(job_mutex(job));
        TRY(check_staged(job, ticket, error));
        PsCommitting committing = {.job = job, .succession = maintenance_commit(job_maintenance(job))};
        session_start_background(session,
                                 (PsWork){commit, g_memdup2(&committing, sizeof committing), g_free});
    }
    return session_poll_background(session, commit, NULL, error);
}
