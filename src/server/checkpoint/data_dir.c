#include "server/checkpoint/data_dir.h"

#include "server/checkpoint/format/files.h"
#include "server/checkpoint/loading.h"

/* A follower's directory has an empty file follower-SHARD-DISK.mark, where DISK is a random number. */
#define MARK_PREFIX "follower-"
#define MARK_SUFFIX ".mark"

static PsStatus load_dir(PsCheckpoints *checkpoints, const char *path, PsError *error)
{
    PsEngine *engine = checkpoints_engine(checkpoints);
    g_auto(PsCheckpointDir) dir = {0};
    TRY(checkpoint_dir_read(&dir, path, error));
    const char *name = NULL;
    const PsError *problem = NULL;
    for (size_t i = 0; i < dir.entries->len; i++) {
        const PsCheckpointEntry *entry = dir.entries->pdata[i];
        if (entry->problem.status == PS_PROTOCOL) /* a newer format is no reason to fall back */
            return error_pass(error, &entry->problem);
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

    g_autofree char *expected =
        checkpoint_dir_path(checkpoints_settings(checkpoints)->directory, name, shard_now(&engine->shard));
    if (!g_str_equal(expected, path))
        return error_set(error, PS_CONFLICT, "%s holds job '%s', which belongs in %s", path, name, expected);
    if (engine->is_follower && !engine_find_job(engine, name)) {
        g_warning("job '%s' is not followed, so its checkpoints in %s stay as they are", name, path);
        return PS_OK;
    }
    PsJob *job = engine_adopt_job(engine, name);
    return loading_start_up(checkpoints_files(checkpoints, job), &dir, error) == PS_OK
               ? PS_OK
               : error_prefix(error, "job '%s'", name);
}

static PsStatus load_job(PsCheckpoints *checkpoints, const char *directory, PsError *error)
{
    const PsEngine *engine = checkpoints_engine(checkpoints);
    PsShard self = shard_now(&engine->shard);
    g_autofree char *own = checkpoint_dir_path_in(directory, self);
    TRY(checkpoint_dir_finish_dropping(own, error));
    g_autoptr(GArray) shards = NULL;
    TRY(data_layout_list_shards(directory, &shards, error));
    uint32_t other_count = 0;
    for (size_t i = 0; i < shards->len; i++) {
        PsShard shard = g_array_index(shards, PsShard, i);
        if (memcmp(&shard, &self, sizeof shard) == 0)
            return load_dir(checkpoints, own, error);
        if (shard.count != self.count)
            other_count = MAX(other_count, shard.count);
    }
    if (!other_count || map_tag_version(engine->map.tag))
        return PS_OK;
    if (self.index >= other_count) { /* shards may share a directory */
        g_warning("%s has checkpoints for %u shards, of which this is none; it starts empty, for psctl "
                  "reshard to add",
                  directory, other_count);
        return PS_OK;
    }
    return error_set(
        error, PS_CONFLICT,
        "%s has checkpoints for %u shards, not %u; start with an empty data directory, and move the job "
        "with psctl restore --from %s",
        directory, other_count, engine->shard.count, checkpoints_settings(checkpoints)->directory);
}

/* Sets a follower's disk if its own mark is among them. */
static PsStatus find_marks(const char *directory, PsEngine *engine, bool *has_anyp, PsError *error)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(directory, &names, error));
    g_autofree char *own = g_strdup_printf(MARK_PREFIX "%u-", engine->shard.index);
    for (size_t i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (!g_str_has_prefix(name, MARK_PREFIX) || !g_str_has_suffix(name, MARK_SUFFIX))
            continue;
        *has_anyp = true;
        if (g_str_has_prefix(name, own))
            engine->follower_disk = g_ascii_strtoull(name + strlen(own), NULL, 16);
    }
    return PS_OK;
}

/* A follower's checkpoints have no optimizer state, and in time they would replace those that do. */
static PsStatus check_owner(const char *directory, PsEngine *engine, bool has_jobs, PsError *error)
{
    bool is_marked = false;
    TRY(find_marks(directory, engine, &is_marked, error));
    if (is_marked && !engine->is_follower)
        return error_set(error, PS_CONFLICT,
                         "%s is a follower's; give this shard a data directory of its own, into which psctl "
                         "restore --from can bring the values",
                         directory);
    if (!engine->is_follower || engine->follower_disk)
        return PS_OK;
    if (has_jobs && !is_marked)
        return error_set(error, PS_CONFLICT,
                         "%s is not a follower's; give this one a data directory of its own", directory);
    engine->follower_disk = random_identity();
    g_autofree char *mark = g_strdup_printf("%s/" MARK_PREFIX "%u-%016" PRIx64 MARK_SUFFIX, directory,
                                            engine->shard.index, engine->follower_disk);
    return files_put(mark, "", 0, error);
}

PsStatus data_dir_claim(PsCheckpoints *checkpoints, PsError *error)
{
    const char *directory = checkpoints_settings(checkpoints)->directory;
    if (!directory)
        return PS_OK;
    TRY(checkpoints_claim(checkpoints, error));
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(g_free);
    TRY(data_layout_list_jobs(directory, jobs, error));
    TRY(check_owner(directory, checkpoints_engine(checkpoints), jobs->len, error));
    if (checkpoints_engine(checkpoints)->shard.index == 0)
        TRY(known_followers_open(checkpoints_known_followers(checkpoints), directory, error));
    return disk_state_open(checkpoints_disk(checkpoints), directory,
                           checkpoints_engine(checkpoints)->shard.index, error);
}

PsStatus data_dir_load(PsCheckpoints *checkpoints, PsError *error)
{
    const char *directory = checkpoints_settings(checkpoints)->directory;
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(g_free);
    if (directory)
        TRY(data_layout_list_jobs(directory, jobs, error));
    for (size_t i = 0; i < jobs->len; i++)
        TRY(load_job(checkpoints, jobs->pdata[i], error));
    return PS_OK;
}

PsStatus data_dir_list(PsCheckpoints *checkpoints, uint32_t n_shards, GPtrArray *paths, PsError *error)
{
    const char *directory = checkpoints_settings(checkpoints)->directory;
    g_autoptr(GPtrArray) jobs = g_ptr_array_new_with_free_func(g_free);
    if (directory)
        TRY(data_layout_list_jobs(directory, jobs, error));
    for (size_t i = 0; i < jobs->len; i++) {
        g_autofree char *path = checkpoint_dir_path_in(
            jobs->pdata[i], (PsShard){checkpoints_engine(checkpoints)->shard.index, n_shards});
        g_autoptr(GPtrArray) names = NULL;
        TRY(files_list(path, &names, error));
        if (names->len)
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    return PS_OK;
}
