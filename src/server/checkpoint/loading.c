#include "server/checkpoint/loading.h"

typedef struct {
    PsJob *job;
    GPtrArray *parts;
} PsLoading;

static PsStatus begin_variable(void *object, const PsSavedVariable *variable, PsError *error)
{
    PsLoading *loading = object;
    PsPart *part = NULL;
    if (part_new(variable->definition, loading->job->catalog.shard, &loading->job->store, &part, error) !=
        PS_OK)
        return error_prefix(error, "variable '%s'", variable->definition->name);
    g_ptr_array_add(loading->parts, part);
    PsOptimizer tuned;
    TRY(optimizer_parse(&tuned, variable->tuned, error));
    if (tuned.kind != part->optimizer.kind || variable->layout->n_planes != part->tracker.layout.n_planes)
        return error_set(error, PS_CORRUPT, "variable '%s' does not match its optimizer",
                         variable->definition->name);
    part_set_optimizer(part, &tuned);
    if (part->table && table_expect(part->table, variable->n_keys, error) != PS_OK)
        return error_prefix(error, "variable '%s'", variable->definition->name);
    return PS_OK;
}

static PsStatus take_batch(void *object, const PsBatch *batch, PsError *error)
{
    GPtrArray *parts = ((PsLoading *)object)->parts;
    return part_write(parts->pdata[parts->len - 1], batch, error);
}

static PsStatus load(PsJob *job, const GPtrArray *chain, PsError *error)
{
    g_autoptr(GPtrArray) parts = g_ptr_array_new_with_free_func((GDestroyNotify)part_unref);
    PsLoading loading = {job, parts};
    TRY(chain_read(chain,
                   &(PsChainReader){
                       begin_variable, {take_batch, &loading, .concurrent = true}, job->store.charge.budget},
                   error));

    const PsManifest *manifest = chain->pdata[0];
    LOCK(&job->lock);
    uint32_t epoch = job->store.epoch++;
    for (size_t i = 0; i < parts->len; i++) {
        ((PsPart *)parts->pdata[i])->first_saved = epoch;
        catalog_add(&job->catalog, parts->pdata[i]);
    }
    manifest_copy_states(manifest->states, job->states);
    job->identity = manifest->identity;
    job->step = manifest->step;
    job->n_skipped = manifest->n_skipped;
    job->keeping.base = (PsBase){*manifest->name ? 0 : manifest->id, epoch, chain->len};
    job->keeping.incomplete = false;
    JOB_LOG(INFO, job, "loaded checkpoint %" PRIu64 ", at step %" PRId64, manifest->id, job->step);
    return PS_OK;
}

PsStatus loading_run(PsJob *job, const PsCheckpointDir *dir, uint64_t id, PsError *error)
{
    g_autoptr(GPtrArray) chain = NULL;
    TRY(checkpoint_dir_chain(dir, id, &chain, error));
    return load(job, chain, error);
}
