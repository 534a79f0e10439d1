#include "server/checkpoint/format/erasure.h"

#include "server/checkpoint/format/files.h"

#define MAX_NAMED 700 /* bytes of a message; its prefixes and its ending need the rest */

void erasure_note_missed(PsErasureReport *report, const PsError *cause)
{
    report->status = report->status ?: cause->status;
    g_ptr_array_add(report->missed, g_strdup(cause->message));
}

/* Notes what lies in the directory, and is not the checkpoints' own. A link's target is not rewritten. */
static void note_foreign_files(const char *directory, bool (*is_own)(const char *name),
                               PsErasureReport *report)
{
    PsError error;
    g_autoptr(GPtrArray) names = NULL;
    if (files_list(directory, &names, &error) != PS_OK)
        erasure_note_missed(report, &error);
    for (size_t i = 0; names && i < names->len; i++) {
        g_autofree char *path = g_build_filename(directory, names->pdata[i], NULL);
        bool is_link = g_file_test(path, G_FILE_TEST_IS_SYMLINK) && !g_file_test(path, G_FILE_TEST_IS_DIR);
        if (is_own(names->pdata[i]) && !is_link)
            continue;
        error_format(&error, PS_CONFLICT, "%s %s", path,
                     is_link ? "is a link; put its target in its place"
                             : "is no checkpoint's own; remove it");
        erasure_note_missed(report, &error);
    }
}

static bool is_part(const char *name)
{
    return checkpoint_dir_parse_entry(name, &(uint64_t){0}, &(PsCheckpointState){0});
}

static bool is_file_of_part(const char *name)
{
    const char *const names[] = {DATA_FILE,           MANIFEST_FILE,     ABANDONED_FILE,
                                 REWRITTEN_DIRECTORY, (DRAFT_DIRECTORY), NULL};
    return g_strv_contains(names, name);
}

static PsStatus erase_entry(const PsErasure *erasure, const PsCheckpointEntry *entry, GHashTable *missed,
                            PsErasureReport *report, PsError *error)
{
    if (!entry->manifest)
        return error_pass(error, &entry->problem);
    /* Without its removals, the rows that its parent still has would come back. */
    if (g_hash_table_contains(missed, GSIZE_TO_POINTER(entry->manifest->parent)))
        return error_set(error, PS_CONFLICT, "it builds on %" PRIu64 ", which was missed",
                         entry->manifest->parent);
    size_t n_missed = report->missed->len;
    note_foreign_files(entry->directory, is_file_of_part, report);
    if (report->missed->len > n_missed)
        return error_set(error, PS_CONFLICT, "it is left as it is until then");
    PsRewritten outcome = {0};
    PsStatus status = rewriting_run(entry->manifest, erasure, &outcome, error);
    report->has_table |= outcome.has_table;
    report->n_rewritten += outcome.was_rewritten;
    return status;
}

void erasure_run(const PsErasure *erasure, const char *shard_directory, PsErasureReport *report)
{
    PsError error;
    if (checkpoint_dir_finish_dropping(shard_directory, &error) != PS_OK)
        erasure_note_missed(report, &error);
    g_auto(PsCheckpointDir) dir = {0};
    if (checkpoint_dir_read(&dir, shard_directory, &error) != PS_OK) {
        erasure_note_missed(report, &error);
        return;
    }
    note_foreign_files(shard_directory, is_part, report);
    g_autoptr(GHashTable) missed = g_hash_table_new(NULL, NULL);
    for (size_t i = dir.entries->len; i-- > 0;) { /* the oldest first */
        PsCheckpointEntry *entry = dir.entries->pdata[i];
        if ((entry->state == CHECKPOINT_PARTIAL
                 ? checkpoint_dir_remove(&dir, entry, &error)
                 : erase_entry(erasure, entry, missed, report, &error)) == PS_OK)
            continue;
        g_hash_table_add(missed, GSIZE_TO_POINTER(entry->id));
        error_prefix(&error, "checkpoint %" PRIu64, entry->id);
        erasure_note_missed(report, &error);
    }
}

void erasure_check_rest(const char *job_directory, bool (*is_erased)(PsShard shard, const void *object),
                        const void *object, PsErasureReport *report)
{
    PsError error;
    g_autoptr(GPtrArray) names = NULL;
    if (files_list(job_directory, &names, &error) != PS_OK) {
        erasure_note_missed(report, &error);
        return;
    }
    for (size_t i = 0; i < names->len; i++) {
        PsShard shard;
        if (checkpoint_dir_parse_leftover(names->pdata[i], &shard) && is_erased(shard, object))
            continue;
        error_format(&error, PS_CONFLICT, "%s/%s is no directory of these shards' checkpoints; remove it",
                     job_directory, (char *)names->pdata[i]);
        erasure_note_missed(report, &error);
    }
}

PsStatus erasure_check(const PsErasureReport *report, const char *all, PsError *error)
{
    char **missed = (char **)report->missed->pdata;
    size_t n_missed = report->missed->len, n_named = 1;
    if (!n_missed)
        return PS_OK;
    g_autoptr(GString) named = g_string_new(missed[0]);
    for (; n_named < n_missed && named->len + strlen(missed[n_named]) < MAX_NAMED; n_named++)
        g_string_append_printf(named, "; %s", missed[n_named]);
    if (n_named < n_missed)
        g_string_append_printf(named, "; and %zu more, see %s", n_missed - n_named, all);
    return error_set(error, report->status, "the ids may still be in %zu %s: %s", n_missed,
                     n_missed == 1 ? "place" : "places", named->str);
}
