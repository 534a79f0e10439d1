#include "server/engine/jobs/versions.h"

static void change_catalog(void *catalog, const char *name, PsPart *part)
{
    g_ptr_array_unref(catalog_remove(catalog, name));
    if (part)
        catalog_add(catalog, part);
}

bool versions_switch(PsJob *job, const PsNewVersion *version)
{
    PsFollowing *following = job_following(job);
    LOCK(job_mutex(job));
    if (following->is_held && !version->is_restored)
        return false;
    mirror_switch(following->mirror, version->info, version->clocks, version->n_clocks, change_catalog,
                  job_catalog(job));
    job_set_identity(job, version->identity);
    stepper_set_step(job_stepper(job), version->info.step);
    following->n_versions++;
    maintenance_wake(job_maintenance(job)); /* clients wait for the first */
    return true;
}

void versions_settle(PsJob *job)
{
    mirror_settle(job_following(job)->mirror);
    LOCK(job_mutex(job));
    maintenance_wake(job_maintenance(job)); /* a checkpoint waits for this */
}
