#include "server/checkpoint/data_dir.h"

#include <errno.h>
#include <sys/file.h>

#include "server/checkpoint/checkpointer.h"
#include "server/checkpoint/format/files.h"
#include "server/checkpoint/tasks.h"

static PsStatus claim(PsEngine *engine, PsError *error)
{
    const char *directory = engine->storage.directory;
    TRY(files_make_directory(directory, error));
    g_autofree char *path = g_strdup_printf("%s/shard-%u.lock", directory, engine->shard.index);
    PsFileKind kind = FILE_ABSENT;
    TRY(files_look(path, &kind, error));
    engine->was_claimed = kind != FILE_ABSENT;
    TRY(file_create(&engine->claim, path, error));
    if (flock(engine->claim.fd, LOCK_EX | LOCK_NB) == 0)
        return PS_OK;
    if (errno == EWOULDBLOCK)
        return error_set(error, PS_CONFLICT, "another psd is shard %u in %s", engine->shard.index, directory);
    return error_set(error, PS_IO, "cannot lock %s: %s", path, g_strerror(errno));
}

static PsStatus load_dir(PsEngine *engine, const char *path, PsError *error)
{
    g_auto(PsCheckpointDir) dir = {0};
    TRY(checkpoint_dir_read(&dir, path, error));
    const char *name = NULL;
    const PsError *problem = NULL;
    for (size_t i = 0; i < dir.entries->len; i++) {
        const PsCheckpointEntry *entry = dir.entries->pdata[i];
        if (entry->problem.status == PS_PROTOCOL) /* a newer format is no reason to fall back */
            return (*error = entry->problem).status;
        name = entry->manifest ? entry->manifest->job : name;
        if (!problem && entry->problem.status != PS_OK)
            problem = &entry->problem;
    }
    if (!name && problem)
        return error_set(error, problem->status, "no checkpoint loads: %s", problem->message);
    if (!name && dir.entries->len)
        g_warning("%s has only a save that was cut short, which is removed; its job starts empty", path);
    if (!name)
        return checkpoint_dir_prune(&dir, 0, error);

    g_autofree char *expected = checkpoint_dir_path(engine->storage.directory, name, engine->shard);
    if (!g_str_equal(expected, path))
        return error_set(error, PS_CONFLICT, "%s holds job '%s', which belongs in %s", path, name, expected);
    PsJob *job = NULL;
    TRY(engine_add_job(engine, name, &job, error));
    return task_start_up(job, &dir, error) == PS_OK ? PS_OK : error_prefix(error, "job '%s'", name);
}

static PsStatus load_job(PsEngine *engine, const char *directory, PsError *error)
{
    g_autofree char *own = checkpoint_dir_path_in(directory, engine->shard);
    TRY(checkpoint_dir_finish_erasing(own, error));
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(directory, &names, error));
    uint32_t other_count = 0;
    for (size_t i = 0; i < names->len; i++) {
        PsShard shard;
        if (!checkpoint_dir_parse_name(names->pdata[i], &shard))
            continue;
        if (memcmp(&shard, &engine->shard, sizeof shard) == 0)
            return load_dir(engine, own, error);
        other_count = shard.count != engine->shard.count ? shard.count : other_count;
    }
    if (!other_count)
        return PS_OK;
    return error_set(
        error, PS_CONFLICT,
        "%s has checkpoints for %u shards, not %u; start with an empty data directory, and move the job "
        "with psctl restore --from %s",
        directory, other_count, engine->shard.count, engine->storage.directory);
}

PsStatus storage_open(PsEngine *engine, PsError *error)
{
    if (!engine->storage.directory)
        return PS_OK;
    TRY(claim(engine, error));
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(engine->storage.directory, &names, error));
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *path = g_strdup_printf("%s/%s", engine->storage.directory, (char *)names->pdata[i]);
        PsFileKind kind = FILE_ABSENT;
        if (!g_str_equal(names->pdata[i], "lost+found"))
            TRY(files_look(path, &kind, error));
        if (kind == FILE_DIRECTORY)
            TRY(load_job(engine, path, error));
    }
    return PS_OK;
}

static PsSnapshot *take_final(PsJob *job, bool full)
{
    LOCK(&job->lock);
    job->keeping.holds = false;
    job_settle(job);
    job_await_applied(job); /* a trainer that leaves an elastic run closes a step, also during a stop */
    if (full)
        job->keeping.base = (PsBase){0};
    bool worth_it =
        (job_is_trained(job) || job->keeping.listing->len) && job->identity && !job->keeping.incomplete;
    return worth_it ? task_snapshot(job, job->keeping.last_id + 1, "") : NULL;
}

static PsStatus save_final(PsJob *job, PsError *error)
{
    keeper_finish(job);
    PsSnapshot *snapshot = take_final(job, false);
    bool incremental = snapshot && snapshot->manifest->parent;
    if (!snapshot || task_save(job, snapshot, CHECKPOINT_FINAL, error) == PS_OK)
        return PS_OK;
    /* This is the last chance, and a full one needs no other. */
    return incremental ? task_save(job, take_final(job, true), CHECKPOINT_FINAL, error) : error->status;
}

PsStatus storage_save_finals(PsEngine *engine, PsError *error)
{
    PsStatus status = PS_OK;
    g_autoptr(GList) jobs = engine->storage.directory ? engine_list_jobs(engine) : NULL;
    for (GList *node = jobs; node; node = node->next) {
        PsError failure;
        if (save_final(node->data, &failure) != PS_OK)
            status = error_set(error, failure.status, "job '%s' was not saved: %s",
                               ((PsJob *)node->data)->name, failure.message);
    }
    return status;
}
