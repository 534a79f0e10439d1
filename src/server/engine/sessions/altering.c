/* Changing a variable that exists. A part's definition never changes, so a new part takes over its values and
 * its place, and sessions follow from the old one to its successor. */
#include "server/engine/sessions/session_private.h"

static PsStatus redefine(const PsDefinition *old, const PsSpec *change, PsDefinition *definition,
                         PsError *error)
{
    if (old->width)
        return error_set(error, PS_INVALID,
                         "a table keeps the kind of optimizer that it was declared with; export it, drop it, "
                         "declare it anew and import it");
    PsSpec spec = *change;
    spec.init = old->init;
    spec.seed = old->seed;
    spec.dtype = old->dtype;
    return definition_init(definition, old->name, old->shape, old->n_dims, 0, &spec, error);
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
    for (size_t i = 0; i < job->configured->len; i++)
        if (g_str_equal(g_array_index(job->configured, PsDefinition, i).name, part->definition.name))
            return error_set(
                error, PS_CONFLICT,
                "psd's config file declares it, so psd would not start again; remove it there, and "
                "restart psd first");
    return PS_OK;
}

/* The job is locked. No step is applied and no snapshot is taken while it lets go of the lock. */
static PsStatus replace(PsJob *job, PsPart *old, PsPart *part, bool trial, PsError *error)
{
    keeping_occupy(&job->keeping);
    job->altering = true;
    old->replaced = !trial;
    pthread_mutex_unlock(&job->lock);
    PsStatus status = trial ? part_copy_values(part, old, error) : part_take_over(part, old, error);
    pthread_mutex_lock(&job->lock);
    job->keeping.busy = job->altering = false;
    old->replaced = status == PS_OK && !trial;
    if (old->replaced) {
        catalog_replace(&job->catalog, part);
        old->successor = part_ref(part);
        JOB_LOG(INFO, job, "variable '%s' now has %s", part->definition.name,
                part->optimizer.kind ? part->definition.optimizer : "no optimizer");
    }
    job_settle(job);
    return status;
}

PsStatus session_alter(PsSession *session, uint32_t variable, int64_t step, const PsSpec *change, bool trial,
                       PsError *error)
{
    TRY(session_await_step(session, step, error));
    PsBinding *binding = NULL;
    TRY(session_binding(session, variable, &binding, error));
    PsJob *job = session->job;
    PsPart *old = binding->part;
    LOCK(&job->lock);
    if (keeping_is_taken(&job->keeping) || job->applying)
        return session_pend(session);
    if (old->successor)
        return session_try_again(session);
    if (!catalog_has(&job->catalog, old))
        return error_set(error, PS_NOT_FOUND, "it has been dropped");
    PsDefinition definition;
    g_autoptr(PsPart) part = NULL;
    TRY(redefine(&old->definition, change, &definition, error));
    TRY(part_new(&definition, old->shard, &job->store, &part, error));
    if (train_alike(old, part))
        return PS_OK;
    TRY(check_change(job, old, part, error));
    return replace(job, old, part, trial, error);
}
