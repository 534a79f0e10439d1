#include "server/checkpoint/tasks.h"

#include "server/checkpoint/format/files.h"
#include "server/checkpoint/loading.h"

static PsStatus read_dir(const PsJob *job, PsCheckpointDir *dir, PsError *error)
{
    g_autofree char *path = checkpoint_dir_path(job->storage->directory, job->name, job->catalog.shard);
    return checkpoint_dir_read(dir, path, error);
}

static bool is_damaged(const PsKeeping *keeping, uint64_t id)
{
    for (size_t i = 0; i < keeping->damaged->len; i++)
        if (g_array_index(keeping->damaged, uint64_t, i) == id)
            return true;
    return false;
}

/* So that trainers do not choose it to roll back to. */
static void note_outcome_of_reading(PsJob *job, uint64_t id, PsStatus status)
{
    LOCK(&job->lock);
    GArray *damaged = job->keeping.damaged;
    for (guint i = damaged->len; status != PS_IO && i-- > 0;)
        if (g_array_index(damaged, uint64_t, i) == id)
            g_array_remove_index_fast(damaged, i);
    if (status == PS_CORRUPT || status == PS_NOT_FOUND)
        g_array_append_val(damaged, id);
}

static void publish(PsJob *job, const PsCheckpointDir *dir)
{
    LOCK(&job->lock);
    g_array_set_size(job->keeping.listing, 0);
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        const PsManifest *manifest = entry->manifest;
        PsCheckpointInfo info = {entry->id, .state = entry->state, .abandoned = entry->abandoned,
                                 .readable = manifest && !is_damaged(&job->keeping, entry->id),
                                 .adopted = entry->id == job->keeping.adopted};
        job->keeping.last_id = MAX(job->keeping.last_id, entry->id);
        if (manifest) {
            info.parent = manifest->parent;
            info.bytes = manifest->file_size;
            info.step = manifest->step;
            info.time = manifest->time;
            g_strlcpy(info.name, manifest->name, sizeof info.name);
        }
        if (entry->state != CHECKPOINT_PARTIAL)
            g_array_append_val(job->keeping.listing, info);
    }
}

/* What is left behind does no harm, and the next checkpoint tries again. */
static void prune(const PsJob *job, PsCheckpointDir *dir)
{
    PsError error;
    if (checkpoint_dir_prune(dir, job->storage->n_kept, &error) != PS_OK)
        JOB_LOG(WARNING, job, "an old checkpoint stays: %s", error.message);
}

/* The next checkpoint will be a full one. */
static void forget_base(PsJob *job)
{
    LOCK(&job->lock);
    job->keeping.base = (PsBase){0};
}

/* ---- Saving ---- */

PsSnapshot *task_snapshot(PsJob *job, uint64_t id, const char *name)
{
    PsKeeping *keeping = &job->keeping;
    /* A named checkpoint stands alone, so that it can outlive the others and be dropped at any time. */
    bool incremental = keeping->base.id && !*name && keeping->base.length < job->storage->full_every;
    PsBase base = incremental ? keeping->base : (PsBase){0};
    PsManifest *manifest = manifest_new(job->name, name);
    manifest->identity = job->identity;
    manifest->shard = job->catalog.shard;
    manifest->id = keeping->last_id = id;
    manifest->parent = base.id;
    manifest->step = job->step;
    manifest->n_skipped = job->n_skipped;
    manifest->time = g_get_real_time() / SECOND;
    manifest_copy_states(job->states, manifest->states);
    PsSnapshot *snapshot =
        snapshot_take(&job->store, catalog_list(&job->catalog, "", SIZE_MAX), manifest, base.epoch);
    keeping->saved = (PsBase){*name ? 0 : id, snapshot->epoch, base.length + 1};
    return snapshot;
}

static PsStatus write_entry(PsSnapshot *snapshot, const char *dir, PsCheckpointState state, PsError *error)
{
    PsManifest *manifest = snapshot->manifest;
    manifest->directory = checkpoint_dir_entry_path(dir, manifest->id, CHECKPOINT_PARTIAL);
    g_autofree char *done = checkpoint_dir_entry_path(dir, manifest->id, state);
    PsStatus status = files_make_directory(manifest->directory, error) ?: snapshot_write(snapshot, error)
                                                                       ?: files_rename(manifest->directory, done, error);
    if (status != PS_OK)
        files_remove(manifest->directory, &(PsError){0}); /* the disk may be full */
    return status;
}

void task_sweep(PsJob *job, uint64_t committed)
{
    g_auto(PsCheckpointDir) dir = {0};
    PsError error;
    if (read_dir(job, &dir, &error) != PS_OK || checkpoint_dir_sweep(&dir, committed, &error) != PS_OK)
        JOB_LOG(WARNING, job, "what a failed checkpoint has left stays: %s", error.message);
}

static PsStatus save(PsJob *job, PsSnapshot *snapshot, PsCheckpointState state, PsError *error)
{
    g_autofree char *path = checkpoint_dir_path(job->storage->directory, job->name, job->catalog.shard);
    uint64_t id = snapshot->manifest->id;
    PsStatus status = write_entry(snapshot, path, state, error);
    snapshot_free(snapshot);
    TRY(status);

    g_auto(PsCheckpointDir) dir = {0};
    g_autoptr(GPtrArray) chain = NULL;
    TRY(read_dir(job, &dir, error));
    publish(job, &dir);
    if (checkpoint_dir_chain(&dir, id, &chain, error) != PS_OK || chain_check_files(chain, error) != PS_OK) {
        forget_base(job);
        return error->status == PS_IO
                   ? PS_IO
                   : error_prefix(error,
                                  "it builds on a checkpoint that is lost, so the next will be a full one");
    }
    if (state == CHECKPOINT_FINAL)
        prune(job, &dir);
    return PS_OK;
}

PsStatus task_save(PsJob *job, PsSnapshot *snapshot, PsCheckpointState state, PsError *error)
{
    PsCheckpointRequest discard = {PHASE_ABORT, .id = snapshot->manifest->id};
    PsStatus status = save(job, snapshot, state, error);
    if (status != PS_OK)
        task_run(job, &discard, &(PsError){0});
    return status;
}

static PsStatus commit(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    if (entry->state == CHECKPOINT_FINAL || entry->abandoned || !entry->manifest)
        return error_set(error, PS_CONFLICT, "checkpoint %" PRIu64 " is not one that waits to be committed",
                         entry->id);
    TRY(checkpoint_dir_move(dir, entry, CHECKPOINT_COMMITTED, error));
    JOB_LOG(INFO, job, "checkpoint %" PRIu64 " has step %" PRId64, entry->id, entry->manifest->step);
    {
        LOCK(&job->lock);
        if (job->keeping.saved.id == entry->id)
            job->keeping.base = job->keeping.saved;
    }
    prune(job, dir);
    return PS_OK;
}

/* ---- Loading ---- */

static bool has_finished_save(const PsCheckpointDir *dir)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (!entry->abandoned && (entry->state == CHECKPOINT_COMMITTED || entry->state == CHECKPOINT_FINAL))
            return true;
    }
    return false;
}

static void note_start(PsJob *job, const PsCheckpointEntry *entry, bool fell_back)
{
    if (fell_back)
        JOB_LOG(WARNING, job, "FELL BACK to the older checkpoint %" PRIu64 ", at step %" PRId64, entry->id,
                job->step);
    if (entry->state != CHECKPOINT_FINAL)
        JOB_LOG(INFO, job,
                "this shard has no save from a clean stop, so any update after checkpoint %" PRIu64
                " is lost",
                entry->id);
    job->keeping.loaded = entry->state == CHECKPOINT_FINAL ? 0 : entry->id;
    if (entry->state != CHECKPOINT_SAVED)
        return;
    JOB_LOG(WARNING, job, "no checkpoint is committed here, so it starts from the uncommitted %s",
            entry->directory);
    job->keeping.adopted = entry->id;
    forget_base(job); /* a sweep may remove it */
}

static PsStatus load_newest(PsJob *job, const PsCheckpointDir *dir, PsError *error)
{
    bool adopts = !has_finished_save(dir);
    PsStatus status = PS_OK;
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (entry->abandoned || entry->state == CHECKPOINT_PARTIAL ||
            (entry->state == CHECKPOINT_SAVED) != adopts)
            continue;
        bool fell_back = status != PS_OK;
        status = loading_run(job, dir, entry->id, error);
        note_outcome_of_reading(job, entry->id, status);
        if (status == PS_OK)
            note_start(job, entry, fell_back);
        if (status == PS_OK || status == PS_EXHAUSTED) /* too little memory is no reason to lose training */
            return status;
        if (status == PS_IO) /* nor is a disk that fails today */
            return error_prefix(error, "checkpoint %" PRIu64 " may be good, so no older one is loaded",
                                entry->id);
        JOB_LOG(WARNING, job, "checkpoint %" PRIu64 " does not load: %s", entry->id, error->message);
    }
    if (status != PS_OK)
        return error_prefix(error, "no checkpoint loads");
    JOB_LOG(WARNING, job, "it starts empty: every checkpoint in %s is abandoned; psctl restore ID loads one",
            dir->directory);
    return PS_OK;
}

PsStatus task_start_up(PsJob *job, const PsCheckpointDir *dir, PsError *error)
{
    job->keeping.restarted = true;
    TRY(load_newest(job, dir, error));
    publish(job, dir);
    return PS_OK;
}

static PsStatus verify(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    g_autoptr(GPtrArray) chain = NULL;
    PsStatus status = checkpoint_dir_chain(dir, entry->id, &chain, error)
                          ?: chain_verify(chain, job->store.charge.budget, error);
    note_outcome_of_reading(job, entry->id, status);
    if (status != PS_OK)
        forget_base(job);
    return status;
}

/* `chosen` is what all shards call it. Their final saves may have different ids, and then stay uncommitted.
 */
static PsStatus restore_as(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, uint64_t chosen,
                           PsError *error)
{
    TRY(verify(job, dir, entry, error));
    if (chosen == entry->id)
        TRY(checkpoint_dir_move(dir, entry, CHECKPOINT_COMMITTED, error));
    TRY(checkpoint_dir_go_back_to(dir, entry, error));
    if (job->step > entry->manifest->step)
        JOB_LOG(WARNING, job, "it goes back from step %" PRId64 " to step %" PRId64, job->step,
                entry->manifest->step);
    g_autofree char *notice = g_strdup_printf(
        "the job was restored to checkpoint %" PRIu64 ", at step %" PRId64, entry->id, entry->manifest->step);
    job_empty(job, dir, notice);
    PsStatus status = loading_run(job, dir, entry->id, error);
    LOCK(&job->lock);
    job->keeping.loader = NULL;
    job->keeping.loaded = status == PS_OK ? chosen : 0;
    if (status != PS_IO && status != PS_CORRUPT)
        return status;
    job->keeping.broken = *error;
    return error_prefix(error, "psd exits, and loads the checkpoint at its next start");
}

static PsStatus restore(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    return restore_as(job, dir, entry, entry->id, error);
}

/* ---- Removing ---- */

static PsStatus drop(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    TRY(checkpoint_dir_check_unneeded(dir, entry, error));
    {
        LOCK(&job->lock);
        if (job->keeping.base.id == entry->id)
            job->keeping.base = (PsBase){0};
    }
    return checkpoint_dir_remove(dir, entry, error);
}

static PsStatus discard(PsJob *job, PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    return entry->state == CHECKPOINT_SAVED ? drop(job, dir, entry, error) : PS_OK;
}

static PsStatus erase(PsJob *job, PsCheckpointDir *dir, const char *notice, PsError *error)
{
    forget_base(job);
    if (dir->directory)
        TRY(checkpoint_dir_erase(dir, error));
    job_empty(job, dir, notice);
    LOCK(&job->lock);
    job->keeping.loader = NULL;
    job->keeping.incomplete = false;

    /* The next job of this name is another. */
    job->keeping.n_failures = 0;
    g_array_set_size(job->keeping.damaged, 0);
    job->n_dropped = job->n_refused = job->n_overflows = 0;
    job->last_failure = (PsError){0};
    return PS_OK;
}

/* Rolls back a job that has no checkpoint yet. */
static PsStatus start_over(PsJob *job, PsCheckpointDir *dir, PsError *error)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (entry->state == CHECKPOINT_COMMITTED || entry->state == CHECKPOINT_FINAL)
            return error_set(error, PS_NOT_FOUND, "the job does not start over, since that would remove %s",
                             entry->directory);
    }
    JOB_LOG(WARNING, job,
            "it has no checkpoint to roll back to, so it starts over, and gives up step %" PRId64, job->step);
    TRY(erase(job, dir, "the job had no checkpoint to roll back to, and started over", error));
    LOCK(&job->lock);
    job->keeping.loaded = CHECKPOINT_BEGINNING;
    return job_start_over(job, error);
}

static PsStatus run(PsJob *job, PsCheckpointDir *dir, const PsCheckpointRequest *request, PsError *error)
{
    static PsStatus (*const tasks[N_PHASES])(PsJob * job, PsCheckpointDir * dir, PsCheckpointEntry * entry,
                                             PsError * error) = {
        [PHASE_COMMIT] = commit,   [PHASE_ABORT] = discard, [PHASE_VERIFY] = verify,
        [PHASE_RESTORE] = restore, [PHASE_DROP] = drop,
    };
    if (request->phase == PHASE_ERASE)
        return erase(job, dir, "the job was dropped", error);
    if (request->rolls_back && request->id == CHECKPOINT_BEGINNING)
        return start_over(job, dir, error);
    PsCheckpointEntry *entry = NULL;
    if (request->rolls_back && request->id & CHECKPOINT_STOP)
        return checkpoint_dir_find_final(dir, (int64_t)(request->id & (CHECKPOINT_STOP - 1)), &entry, error)
                   ?: restore_as(job, dir, entry, request->id, error);
    TRY(checkpoint_dir_find(dir, request->id, &entry, error));
    return tasks[request->phase](job, dir, entry, error);
}

PsStatus task_run(PsJob *job, const PsCheckpointRequest *request, PsError *error)
{
    g_auto(PsCheckpointDir) dir = {0};
    if (!job->storage->directory)
        return erase(job, &dir, "the job was dropped", error);
    TRY(read_dir(job, &dir, error));
    PsStatus status = run(job, &dir, request, error);
    publish(job, &dir);
    LOCK(&job->lock);
    job->keeping.rolled_back |= status == PS_OK && request->rolls_back;
    return status;
}
