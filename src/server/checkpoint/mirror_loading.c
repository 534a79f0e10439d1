#include "server/checkpoint/mirror_loading.h"

#include "server/checkpoint/format/chain.h"
#include "server/engine/jobs/versions.h"

typedef struct {
    PsMirror *mirror;
    char name[MAX_NAME + 1]; /* of the variable at hand */
} PsMirrorLoading;

static PsStatus begin_variable(void *object, const PsSavedVariable *variable, PsError *error)
{
    PsMirrorLoading *loading = object;
    const PsDefinition *definition = variable->definition;
    g_strlcpy(loading->name, definition->name, sizeof loading->name);
    if (variable->layout->n_planes > 1 || variable->n_counts || definition_expires(definition))
        return error_set(error, PS_CONFLICT, "variable '%s' was not saved by a follower", definition->name);
    return mirror_start_over(loading->mirror, definition, error);
}

static PsStatus take_batch(void *object, PsBatch *batch, PsError *error)
{
    const PsMirrorLoading *loading = object;
    return mirror_stage(loading->mirror, loading->name, batch, error);
}

PsStatus mirror_loading_run(PsJob *job, const GPtrArray *chain, PsError *error)
{
    PsFollowing *following = job_following(job);
    LOCK(mirror_writer_lock(following->mirror));
    following->disturbance = DISTURBANCE_RESTORE;
    versions_settle(job);
    mirror_begin_afresh(following->mirror);
    PsMirrorLoading loading = {.mirror = following->mirror};
    PsChainReader reader = {.begin = begin_variable,
                            .sink = {.take = take_batch, .object = &loading},
                            .budget = job_resources(job)->budget};
    if (chain_read(chain, &reader, error) != PS_OK) {
        mirror_begin_afresh(following->mirror);
        return error->status;
    }
    const PsManifest *manifest = chain->pdata[0];
    PsTime now = g_get_real_time(), age = now - CLAMP(manifest->time, 0, now / SECOND) * SECOND;
    PsNewVersion version = {.identity = manifest->identity,
                            .info = {.step = manifest->step,
                                     .highest_step = manifest->step,
                                     .instant = clock_read_stopwatch(job_resources(job)->clock) - age},
                            .is_restored = true};
    versions_switch(job, &version);
    JOB_LOG(INFO, job_name(job), "it serves checkpoint %" PRIu64 ", of step %" PRId64, manifest->id,
            manifest->step);
    return PS_OK;
}
