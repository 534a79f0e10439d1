#include "server/engine/sessions/returning.h"

#include "server/engine/sessions/variables.h"

/* The job is locked. What a config file has declared on an emptied shard must not stand in for what was
 * trained. */
static PsStatus check_ready(PsJob *job, PsError *error)
{
    const PsFollowing *following = job_following(job);
    if (following && !following->n_versions)
        return error_set(error, PS_UNAVAILABLE, "this follower has no version of job '%s' yet%s%s",
                         job_name(job), following->trouble ? ": " : "", following->trouble ?: "");
    if (maintenance_contents(job_maintenance(job)) != CONTENTS_WHOLE)
        return error_set(error, PS_UNAVAILABLE, "job '%s' is being restored", job_name(job));
    bool has_values = following || job_step(job) || job_is_opened(job) ||
                      job_history(job)->source.restarted || job_history(job)->source.checkpoint;
    if (!job_identity(job) || job_identity(job) == IDENTITY_UNCLAIMED || !has_values)
        return error_set(error, PS_UNAVAILABLE, "the server has nothing of job '%s'", job_name(job));
    return PS_OK;
}

PsStatus returning_check_ready(PsEngine *engine, const char *name, PsError *error)
{
    PsJob *job = engine_find_job(engine, name = job_or_default(name));
    if (!job && engine->is_follower)
        return engine_add_job(engine, name, &job, error); /* which says why not */
    if (!job)
        return error_set(error, PS_UNAVAILABLE, "the server has nothing of job '%s'", name);
    LOCK(job_mutex(job));
    return check_ready(job, error);
}

void returning_attach(PsSession *session)
{
    PsError error;
    if (session_is_attached(session) || session_find_job(session, false, &error) != PS_OK)
        return;
    LOCK(job_mutex(session_job(session)));
    if (check_ready(session_job(session), &error) == PS_OK) {
        session_mark_attached(session, false);
        return;
    }
    const PsFollowing *following = job_following(session_job(session));
    if (following && !following->n_versions) /* it is still connecting here, and has read nothing */
        return;
    error.status = PS_RESTARTED;
    lease_revoke(session_lease(session), &error);
}

PsStatus returning_rebind(PsSession *session, uint32_t number, const char *name, size_t width,
                          size_t n_elements, PsDtype dtype, PsError *error)
{
    PsFound found;
    PsStatus status = session_open(session, number, name, 0, &found, error);
    if (status == PS_PENDING) /* it takes no slot, so it cannot wait; the client comes again */
        return error_set(error, PS_RESTARTED, "variable '%s' is being declared or altered", name);
    TRY(status);
    const PsDefinition *definition = &found.part->definition;
    PsBinding *binding = bindings_at(session_bindings(session), number);
    if (width && definition->width)
        binding_expect_width(binding, width);
    else if (definition->width != width || definition->n_elements != n_elements || definition->dtype != dtype)
        binding_clear(binding);
    return PS_OK;
}
