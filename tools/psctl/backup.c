/* psctl backup and verify */
#include "manage/backup.h"

#include <stdio.h>

#include "client/api/checkpoint_list.h"
#include "manage/source.h"
#include "psctl/checkpoints.h"
#include "psctl/output.h"

static PsStatus backup(PsInvocation *invocation, PsError *error)
{
    uint64_t id = 0;
    TRY(invocation_reach(invocation, error));
    TRY(checkpoint_find(invocation->client, invocation->arguments[1], &id, error));
    TRY(backup_run(invocation->client, id, invocation->arguments[0], error));
    return checkpoints_report(invocation, "backed up", id, error);
}

static PsStatus verify_entry(const PsCheckpointDir *dir, const PsCheckpointEntry *entry, PsError *error)
{
    if (!entry->manifest)
        return error_pass(error, &entry->problem);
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
    const char *job = invocation_job(invocation);
    g_auto(PsSource) source = {0};
    TRY(source_open(&source, (const char *const *)invocation->arguments, job, error));
    JsonArray *problems = json_array_new();
    int64_t n_parts = 0;
    for (uint32_t shard = 0; shard < source.n_shards; shard++)
        verify_dir(&source.dirs[shard], problems, &n_parts);
    if (!json_array_get_length(problems) &&
        source_check_restorable((const char *const *)invocation->arguments, job, error) != PS_OK)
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
