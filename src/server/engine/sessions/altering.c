#include "server/engine/sessions/altering.h"

#include "server/engine/sessions/steps.h"
#include "server/engine/sessions/variables.h"

static PsStatus redefine(const PsDefinition *old, const PsSpec *change, PsDefinition *definition,
                         PsError *error)
{
    PsSpec spec = *change;
    spec.init = old->init;
    spec.seed = old->seed;
    spec.dtype = old->dtype;
    spec.storage = old->storage;
    spec.admit_after = old->admit_after;
    spec.admit_memory = old->admit_memory;
    spec.expire_steps = old->expire_steps;
    spec.max_rows = old->max_rows;
    return definition_init(definition, old->name, old->shape, old->n_dims, (int64_t)old->width, &spec, error);
}

static bool train_alike(PsPart *old, const PsPart *part)
{
    PsPartInfo info;
    part_describe(old, &info);
    const PsDefinition *before = &info.definition, *after = &part->definition;
    return g_str_equal(before->optimizer, after->optimizer) &&
           (!part->optimizer.kind || (before->reduce == after->reduce && before->scale == after->scale &&
                                      before->on_arrival == after->on_arrival));
}

static PsStatus check_change(const PsJob *job, const PsPart *old, const PsPart *part, PsError *error)
{
    if (old->optimizer.kind && part->optimizer.kind)
        return error_set(
            error, PS_CONFLICT,
            "it has %s already, with other settings or of another kind; tune that, or take it away first",
            old->optimizer.kind->form.name);
    if (job_is_configured(job, part->definition.name))
        return error_set(error, PS_CONFLICT,
                         "psd's config file declares it, so psd would not start again; remove it there, and "
                         "restart psd first");
    return PS_OK;
}

typedef struct {
    PsJob *job;
    PsPart *old, *part;
    bool is_trial;
} PsAlterWork;

static void free_alteration(void *object)
{
    g_autofree PsAlterWork *alteration = object;
    part_unref(alteration->old);
    part_unref(alteration->part);
}

static PsStatus carry_out(void *object, PsError *error)
{
    PsAlterWork *alteration = object;
    PsJob *job = alteration->job;
    g_autoptr(PsPart) part = g_steal_pointer(&alteration->part); /* a trial's memory goes on this thread */
    PsStatus status =
        (alteration->is_trial ? part_copy_values : part_take_over)(part, alteration->old, error);
    LOCK(job_mutex(job));
    if (status == PS_OK && !alteration->is_trial) {
        catalog_replace(job_catalog(job), part);
        part_set_successor(alteration->old, part);
        JOB_LOG(INFO, job_name(job), "variable '%s' now has %s", part->definition.name,
                part->optimizer.kind ? part->definition.optimizer : "no optimizer");
    }
    maintenance_set(job_maintenance(job), ACTIVITY_NONE, 0);
    job_advance(job);
    return status;
}

/* Starts the work, unless there is nothing to change. */
static PsStatus begin(PsSession *session, uint32_t variable, const PsSpec *change, bool trial, PsError *error)
{
    PsBinding *binding = NULL;
    TRY(session_binding(session, variable, &binding, error));
    TRY(session_await_background_slot(session));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    TRY(session_check_lease(session, error));
    if (!maintenance_is_idle(job_maintenance(job)))
        return maintenance_await(job_maintenance(job), session_waiter(session));
    if (stepper_is_applying(job_stepper(job)))
        return attempt_awaits_server(session_attempt(session),
                                     stepper_await_update(job_stepper(job), session_waiter(session)));
    TRY(session_binding(session, variable, &binding, error)); /* another alteration may have just ended */
    PsPart *old = binding->part;
    if (catalog_find(job_catalog(job), old->definition.name) != old)
        return error_set(error, PS_NOT_FOUND, "it has been dropped");
    PsDefinition definition;
    g_autoptr(PsPart) part = NULL;
    TRY(redefine(&old->definition, change, &definition, error));
    TRY(part_new(&definition, old->shard, job_store(job), &part, error));
    if (train_alike(old, part))
        return PS_OK;
    TRY(check_change(job, old, part, error));

    PsAlterWork *alteration = g_new(PsAlterWork, 1);
    *alteration =
        (PsAlterWork){.job = job, .old = part_ref(old), .part = g_steal_pointer(&part), .is_trial = trial};
    maintenance_set(job_maintenance(job), ACTIVITY_ALTERING, 0);
    session_start_background(session, (PsWork){carry_out, alteration, free_alteration});
    return PS_OK;
}

PsStatus session_alter(PsSession *session, uint32_t variable, int64_t step, const PsSpec *change, bool trial,
                       PsError *error)
{
    if (!session_has_background(session, carry_out)) {
        TRY(session_await_step(session, step, error));
        TRY(begin(session, variable, change, trial, error));
    }
    return session_has_background(session, carry_out)
               ? session_poll_background(session, carry_out, NULL, error)
               : PS_OK;
}
