#include "manage/backup.h"

#include "client/api/checkpoint_list.h"
#include "manage/progress.h"
#include "manage/source.h"
#include "server/checkpoint/format/data_layout.h"
#include "server/checkpoint/format/files.h"

#define MAX_COPIES 3

static PsStatus copy_file(PsClient *client, uint32_t shard, Ps__V1__Fetch request, const char *directory,
                          PsProgressBar *bar, PsError *error)
{
    g_autofree char *path = g_build_filename(directory, request.manifest ? MANIFEST_FILE : DATA_FILE, NULL);
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_create(&file, path, error));
    for (size_t size = 1; size; request.offset += size) {
        g_autoptr(GPtrArray) answers = NULL;
        TRY(client_ask(client, call_new_control(OP_FETCH, shard, shard + 1, &request), NULL, &answers,
                       error));
        const void *bytes = g_bytes_get_data(answers->pdata[shard], &size);
        TRY(file_write(&file, request.offset, bytes, size, error));
        progress_add(bar, size);
    }
    TRY(file_sync(&file, error));
    return request.manifest ? files_sync_parent(path, error) : PS_OK; /* the manifest is the last file */
}

/* One shard's part of the checkpoint and its ancestors, the oldest first. */
static GPtrArray *ancestry(const GPtrArray *listings, uint32_t shard, uint64_t id)
{
    GPtrArray *entries = g_ptr_array_new();
    for (const Ps__V1__CheckpointInfo *entry; (entry = checkpoint_entry(listings, shard, id));
         id = MIN(entry->parent, id - 1))
        g_ptr_array_insert(entries, 0, (void *)entry);
    return entries;
}

/* The checkpoint itself stays uncommitted, and the copy is read back. */
static PsStatus copy_shard(PsClient *client, uint32_t shard, const GPtrArray *entries, const char *path,
                           PsProgressBar *bar, PsError *error)
{
    Ps__V1__Fetch request = PS__V1__FETCH__INIT;
    for (size_t i = 0; i < entries->len; i++) {
        request.id = ((const Ps__V1__CheckpointInfo *)entries->pdata[i])->id;
        g_autofree char *partial = checkpoint_dir_entry_path(path, request.id, CHECKPOINT_PARTIAL);
        g_autofree char *saved = checkpoint_dir_entry_path(path, request.id, CHECKPOINT_SAVED);
        TRY(files_make_directory(partial, error));
        for (request.manifest = 0; request.manifest < 2; request.manifest++)
            TRY(copy_file(client, shard, request, partial, bar, error));
        TRY(files_remove(saved, error));
        TRY(files_rename(partial, saved, error));
    }
    g_auto(PsCheckpointDir) dir = {0};
    g_autoptr(GPtrArray) chain = NULL;
    TRY(checkpoint_dir_read(&dir, path, error));
    TRY(checkpoint_dir_chain(&dir, request.id, &chain, error));
    return chain_verify(chain, NULL, error);
}

static PsStatus check_unused(const char *directory, const char *job, PsError *error)
{
    g_autofree char *path = checkpoint_dir_job_path(directory, job);
    g_autoptr(GArray) shards = NULL;
    TRY(data_layout_list_shards(path, &shards, error));
    for (size_t i = 0; i < shards->len; i++) {
        g_autofree char *shard_path = checkpoint_dir_path_in(path, g_array_index(shards, PsShard, i));
        g_auto(PsCheckpointDir) dir = {0};
        TRY(checkpoint_dir_read(&dir, shard_path, error));
        if (checkpoint_dir_newest(&dir, true))
            return error_set(error, PS_CONFLICT,
                             "%s has a checkpoint of job '%s' already; choose a new directory", directory,
                             job);
    }
    return PS_OK;
}

static uint64_t rewritings_of(const GPtrArray *listings, size_t shard)
{
    return ((const Ps__V1__CheckpointReply *)listings->pdata[shard])->rewritings;
}

/* Waits until no shard is rewriting its checkpoints. */
static PsStatus list_between_erasures(PsClient *client, GPtrArray **listingsp, PsError *error)
{
    for (PsTime deadline = client_deadline(client);;) {
        g_clear_pointer(listingsp, g_ptr_array_unref);
        TRY(checkpoint_ask(client, PHASE(LIST), 0, listingsp, error));
        bool is_rewriting = false;
        for (size_t shard = 0; shard < (*listingsp)->len; shard++)
            is_rewriting |= rewritings_of(*listingsp, shard) % 2;
        if (!is_rewriting)
            return PS_OK;
        error_format(error, PS_BUSY, "an erasure is rewriting the checkpoints");
        if (!client_back_off(client, &deadline, client->config.timeout, error))
            return error->status;
    }
}

static PsStatus copy_all(PsClient *client, const GPtrArray *listings, uint64_t id, const GPtrArray *paths,
                         PsError *error)
{
    g_autoptr(GPtrArray) ancestries = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_auto(PsProgressBar) bar = {"backup"};
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        GPtrArray *entries = ancestry(listings, shard, id);
        g_ptr_array_add(ancestries, entries);
        for (size_t i = 0; i < entries->len; i++)
            bar.total += ((const Ps__V1__CheckpointInfo *)entries->pdata[i])->bytes;
    }
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        TRY(copy_shard(client, shard, ancestries->pdata[shard], paths->pdata[shard], &bar, error));
    return PS_OK;
}

/* Links from before and after an erasure would each verify, and together give rows of another step. So the
 * copy is *disturbed*, and removed, if an erasure has come between, or a takeover, which hides whether one
 * has. */
static PsStatus try_copy(PsClient *client, uint64_t id, const GPtrArray *paths, bool *is_disturbedp,
                         PsError *error)
{
    g_autoptr(GPtrArray) listings = NULL, later = NULL;
    TRY(list_between_erasures(client, &listings, error));
    PsStatus copied = copy_all(client, listings, id, paths, error);
    PsStatus listed = checkpoint_ask(client, PHASE(LIST), 0, &later, copied == PS_OK ? error : &(PsError){0});
    bool is_disturbed = false;
    for (uint32_t shard = 0; listed == PS_OK && shard < client->n_shards; shard++)
        is_disturbed |= rewritings_of(listings, shard) != rewritings_of(later, shard);
    for (uint32_t shard = 0; is_disturbed && shard < client->n_shards; shard++)
        TRY(files_remove(paths->pdata[shard], error));
    *is_disturbedp = is_disturbed;
    return is_disturbed ? PS_OK : copied ?: listed;
}

PsStatus backup_run(PsClient *client, uint64_t id, const char *directory, PsError *error)
{
    g_autofree char *job_directory = checkpoint_dir_job_path(directory, client->config.job);
    g_auto(PsFile) lock = FILE_CLOSED;
    TRY(files_make_directory(job_directory, error));
    TRY(file_lock(&lock, job_directory, error));
    TRY(check_unused(directory, client->config.job, error));
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        g_ptr_array_add(paths, checkpoint_dir_path_in(job_directory, (PsShard){shard, client->n_shards}));

    bool is_disturbed = true;
    for (int n_copies = 0; n_copies < MAX_COPIES && is_disturbed; n_copies++)
        TRY(try_copy(client, id, paths, &is_disturbed, error));
    if (is_disturbed)
        return error_set(error, PS_BUSY,
                         "an erasure or a takeover came between in each of %d tries to copy the checkpoint",
                         MAX_COPIES);
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        g_autofree char *saved = checkpoint_dir_entry_path(paths->pdata[shard], id, CHECKPOINT_SAVED);
        g_autofree char *committed = checkpoint_dir_entry_path(paths->pdata[shard], id, CHECKPOINT_COMMITTED);
        TRY(files_rename(saved, committed, error));
    }
    return source_check_restorable((const char *const[]){directory, NULL}, client->config.job, error);
}
