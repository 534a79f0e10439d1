#include "manage/erase_files.h"

#include "manage/source.h"
#include "server/checkpoint/format/erasure.h"
#include "server/checkpoint/format/files.h"

/* Adds the paths of the job's shards in the directory. There may be some for several numbers of shards. */
static PsStatus find_shards(const char *directory, const char *job, GPtrArray *paths, PsError *error)
{
    g_autofree char *job_directory = source_job_path(directory, job);
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(job_directory, &names, error));
    if (!names->len)
        return source_report_no_job(directory, job, error);
    for (size_t i = 0; i < names->len; i++) {
        PsShard shard;
        if (!checkpoint_dir_parse_leftover(names->pdata[i], &shard))
            continue;
        if (checkpoint_dir_is_in_use(directory, shard.index))
            return error_set(error, PS_CONFLICT,
                             "a psd is using %s; erase through the shards, which reaches their checkpoints",
                             directory);
        g_ptr_array_add(paths, checkpoint_dir_path_in(job_directory, shard));
    }
    return PS_OK;
}

static bool is_any(PsShard shard, const void *unused)
{
    return true;
}

PsStatus erase_files(const char *const *directories, const char *job, const char *table, const int64_t *ids,
                     size_t n_ids, PsErased *erased, PsError *error)
{
    TRY(text_check_name("variable", table, error));
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *const *directory = directories; *directory; directory++)
        TRY(find_shards(*directory, job, paths, error));
    g_auto(PsIdMap) map = {0};
    if (!id_map_add_all(&map, ids, n_ids))
        return error_set(error, PS_EXHAUSTED, "no memory for %zu ids", n_ids);

    PsBudget unlimited = {.limit = SIZE_MAX, .lock = PTHREAD_MUTEX_INITIALIZER};
    PsErasure erasure = {.table = table, .ids = &map, .budget = &unlimited};
    PsErasureReport report = {0};
    for (size_t i = 0; i < paths->len; i++)
        erasure_run(&erasure, paths->pdata[i], &report);
    for (const char *const *directory = directories; *directory; directory++) {
        g_autofree char *job_directory = source_job_path(*directory, job);
        erasure_check_rest(job_directory, is_any, NULL, &report);
    }
    *erased = (PsErased){.n_rewritten = report.n_rewritten};
    TRY(erasure_check(&report, error));
    if (!report.has_table)
        return error_set(error, PS_NOT_FOUND, "no checkpoint of job '%s' there has a table '%s'", job, table);
    return PS_OK;
}
