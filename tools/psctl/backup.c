/* psctl backup and verify. A backup has the layout of a data directory. */
#include <stdio.h>

#include "psctl/checkpoints.h"
#include "psctl/output.h"
#include "psctl/progress.h"
#include "psctl/source.h"
#include "server/checkpoint/format/files.h"

static PsStatus copy_file(PsClient *client, uint32_t shard, Ps__V1__Fetch request, const char *directory,
                          PsProgressBar *bar, PsError *error)
{
    g_autofree char *path = g_build_filename(directory, request.manifest ? MANIFEST_FILE : DATA_FILE, NULL);
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_create(&file, path, error));
    for (size_t size = 1; size; request.offset += size) {
        g_autoptr(GPtrArray) answers = NULL;
        TRY(client_ask(client, call_new_control(OP_FETCH, shard, shard + 1, &request),
                       client_deadline(client), NULL, &answers, error));
        const void *bytes = g_bytes_get_data(answers->pdata[shard], &size);
        TRY(file_write(&file, request.offset, bytes, size, error));
        progress_add(bar, size);
    }
    return file_sync(&file, error);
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
    g_autofree char *name = checkpoint_dir_job_name(job), *path = g_build_filename(directory, name, NULL);
    g_autoptr(GPtrArray) shards = NULL;
    TRY(files_list(path, &shards, error));
    for (size_t i = 0; i < shards->len; i++) {
        g_autofree char *shard_path = g_build_filename(path, shards->pdata[i], NULL);
        g_auto(PsCheckpointDir) dir = {0};
        TRY(checkpoint_dir_read(&dir, shard_path, error));
        for (size_t j = 0; j < dir.entries->len; j++) {
            PsCheckpointState state = ((PsCheckpointEntry *)dir.entries->pdata[j])->state;
            if (state == CHECKPOINT_COMMITTED || state == CHECKPOINT_FINAL)
                return error_set(error, PS_CONFLICT,
                                 "%s has a checkpoint of job '%s' already; choose a new directory", directory,
                                 job);
        }
    }
    return PS_OK;
}

static PsStatus backup(PsInvocation *invocation, PsError *error)
{
    const char *directory = invocation->arguments[0];
    uint64_t id = 0;
    g_autoptr(GPtrArray) listings = NULL;
    TRY(checkpoints_find(invocation, invocation->arguments[1], &id, error));
    TRY(checkpoints_list(invocation, &listings, error));
    PsClient *client = invocation->client;
    TRY(check_unused(directory, client->config.job, error));

    g_autoptr(GPtrArray) ancestries = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_auto(PsProgressBar) bar = {"backup"};
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        GPtrArray *entries = ancestry(listings, shard, id);
        g_ptr_array_add(ancestries, entries);
        g_ptr_array_add(
            paths, checkpoint_dir_path(directory, client->config.job, (PsShard){shard, client->n_shards}));
        for (size_t i = 0; i < entries->len; i++)
            bar.total += ((const Ps__V1__CheckpointInfo *)entries->pdata[i])->bytes;
    }
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        TRY(copy_shard(client, shard, ancestries->pdata[shard], paths->pdata[shard], &bar, error));
    for (uint32_t shard = 0; shard < client->n_shards; shard++) {
        g_autofree char *saved = checkpoint_dir_entry_path(paths->pdata[shard], id, CHECKPOINT_SAVED);
        g_autofree char *committed = checkpoint_dir_entry_path(paths->pdata[shard], id, CHECKPOINT_COMMITTED);
        TRY(files_rename(saved, committed, error));
    }
    progress_end(&bar);
    return checkpoints_report(invocation, "backed up", id, error);
}

static PsStatus verify_entry(const PsCheckpointDir *dir, const PsCheckpointEntry *entry, PsError *error)
{
    if (!entry->manifest)
        return (*error = entry->problem).status;
    PsCheckpointEntry *parent = NULL; /* which has its own turn */
    if (entry->manifest->parent)
        TRY(checkpoint_dir_find(dir, entry->manifest->parent, &parent, error));
    g_autoptr(GPtrArray) link = g_ptr_array_new();
    g_ptr_array_add(link, entry->manifest);
    return chain_verify(link, NULL, error);
}

static void verify_dir(const PsCheckpointDir *dir, JsonArray *problems, int64_t *n_partsp)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        PsError error;
        *n_partsp += entry->state != CHECKPOINT_PARTIAL;
        if (entry->state != CHECKPOINT_PARTIAL && verify_entry(dir, entry, &error) != PS_OK)
            json_array_add_string_element(problems, error.message);
    }
}

static PsStatus verify(PsInvocation *invocation, PsError *error)
{
    const char *job = invocation->options.job ?: variable_or("PS_JOB", "default");
    g_auto(PsSource) source = {0};
    TRY(source_open(&source, invocation->arguments, job, error));
    JsonArray *problems = json_array_new();
    int64_t n_parts = 0;
    for (uint32_t shard = 0; shard < source.n_shards; shard++)
        verify_dir(&source.dirs[shard], problems, &n_parts);
    g_autoptr(GPtrArray) chains = NULL;
    if (!json_array_get_length(problems) && source_choose(&source, NULL, &chains, error) != PS_OK)
        json_array_add_string_element(problems, error->message);

    guint n_problems = json_array_get_length(problems);
    for (guint i = 0; i < n_problems; i++)
        fprintf(stderr, "psctl: %s\n", json_array_get_string_element(problems, i));
    g_autoptr(JsonObject) result = json_object_new();
    json_object_set_int_member(result, "shards", source.n_shards);
    json_object_set_int_member(result, "parts", n_parts);
    json_object_set_array_member(result, "problems", problems);
    if (invocation->json)
        output_object(g_steal_pointer(&result));
    else if (!n_problems)
        printf("job '%s': all checksums hold, in %" PRId64 " parts of %u shards\n", job, n_parts,
               source.n_shards);
    return n_problems ? error_set(error, PS_CORRUPT, "job '%s' is not whole there", job) : PS_OK;
}

const PsCommand command_backup = {
    "backup", "DIR [NAME]", "Copy a checkpoint, by default the newest, from the shards into DIR", 1, 2,
    NULL,     backup};
const PsCommand command_verify = {
    "verify", "DIR...", "Check every checksum in a backup or in data directories", 1, SIZE_MAX, NULL, verify};
