#include "server/checkpoint/format/data_layout.h"

#include "server/checkpoint/format/checkpoint_dir.h"
#include "server/checkpoint/format/files.h"

PsStatus data_layout_list_jobs(const char *directory, GPtrArray *jobs, PsError *error)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(directory, &names, error));
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *path = g_strdup_printf("%s/%s", directory, (char *)names->pdata[i]);
        PsFileKind kind = FILE_ABSENT;
        if (!g_str_equal(names->pdata[i], "lost+found") &&
            !g_str_has_prefix(names->pdata[i], EARLIER_MAP_PREFIX))
            TRY(files_look(path, &kind, error));
        if (kind == FILE_DIRECTORY)
            g_ptr_array_add(jobs, g_steal_pointer(&path));
    }
    return PS_OK;
}

static PsStatus list_earlier_maps(const char *directory, GPtrArray *maps, PsError *error)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(directory, &names, error));
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(directory, names->pdata[i], NULL);
        PsFileKind kind = FILE_ABSENT;
        if (g_str_has_prefix(names->pdata[i], EARLIER_MAP_PREFIX))
            TRY(files_look(path, &kind, error));
        if (kind == FILE_DIRECTORY)
            g_ptr_array_add(maps, g_steal_pointer(&path));
    }
    return PS_OK;
}

PsStatus data_layout_list_earlier_jobs(const char *directory, GPtrArray *jobs, PsError *error)
{
    g_autoptr(GPtrArray) maps = g_ptr_array_new_with_free_func(g_free);
    TRY(list_earlier_maps(directory, maps, error));
    for (size_t i = 0; i < maps->len; i++)
        TRY(data_layout_list_jobs(maps->pdata[i], jobs, error));
    return PS_OK;
}

PsStatus data_layout_list_earlier(const char *directory, const char *job, GPtrArray *paths, PsError *error)
{
    g_autoptr(GPtrArray) maps = g_ptr_array_new_with_free_func(g_free);
    TRY(list_earlier_maps(directory, maps, error));
    for (size_t i = 0; i < maps->len; i++) {
        g_autofree char *path = checkpoint_dir_job_path(maps->pdata[i], job);
        if (!files_known_absent(path))
            g_ptr_array_add(paths, g_steal_pointer(&path));
    }
    return PS_OK;
}

PsStatus data_layout_list_shards(const char *job_directory, GArray **shardsp, PsError *error)
{
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(job_directory, &names, error));
    *shardsp = g_array_new(false, false, sizeof(PsShard));
    PsShard shard;
    for (size_t i = 0; i < names->len; i++)
        if (checkpoint_dir_parse_name(names->pdata[i], &shard))
            g_array_append_val(*shardsp, shard);
    return PS_OK;
}
