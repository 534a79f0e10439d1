#include "server/checkpoint/format/erasure.h"

#include "server/checkpoint/format/files.h"

static void note_missed(PsErasureReport *report, const PsError *cause)
{
    if (report->n_missed++)
        error_format(&report->missed, report->missed.status, "%s; %s", report->missed.message,
                     cause->message);
    else
        report->missed = *cause;
}

static PsStatus erase_entry(const PsErasure *erasure, const PsCheckpointEntry *entry, GHashTable *missed,
                            PsErasureReport *report, PsError *error)
{
    if (!entry->manifest)
        return (*error = entry->problem).status;
    /* Without its removals, the rows that its parent still has would come back. */
    if (g_hash_table_contains(missed, GSIZE_TO_POINTER(entry->manifest->parent)))
        return error_set(error, PS_CONFLICT, "it builds on %" PRIu64, entry->manifest->parent);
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
        note_missed(report, &error);
    g_auto(PsCheckpointDir) dir = {0};
    if (checkpoint_dir_read(&dir, shard_directory, &error) != PS_OK) {
        note_missed(report, &error);
        return;
    }
    g_autoptr(GHashTable) missed = g_hash_table_new(NULL, NULL);
    for (size_t i = dir.entries->len; i-- > 0;) { /* the oldest first */
        PsCheckpointEntry *entry = dir.entries->pdata[i];
        if ((entry->state == CHECKPOINT_PARTIAL
                 ? checkpoint_dir_remove(&dir, entry, &error)
                 : erase_entry(erasure, entry, missed, report, &error)) == PS_OK)
            continue;
        g_hash_table_add(missed, GSIZE_TO_POINTER(entry->id));
        error_prefix(&error, "checkpoint %" PRIu64, entry->id);
        note_missed(report, &error);
    }
}

void erasure_check_rest(const char *job_directory, bool (*is_erased)(PsShard shard, const void *object),
                        const void *object, PsErasureReport *report)
{
    PsError error;
    g_autoptr(GPtrArray) names = NULL;
    if (files_list(job_directory, &names, &error) != PS_OK) {
        note_missed(report, &error);
        return;
    }
    for (size_t i = 0; i < names->len; i++) {
        PsShard shard;
        if (checkpoint_dir_parse_leftover(names->pdata[i], &shard) && is_erased(shard, object))
            continue;
        error_format(&error, PS_CONFLICT, "%s/%s is no directory of these shards' checkpoints; remove it",
                     job_directory, (char *)names->pdata[i]);
        note_missed(report, &error);
    }
}

PsStatus erasure_check(const PsErasureReport *report, PsError *error)
{
    if (!report->n_missed)
        return PS_OK;
    return error_set(error, report->missed.status, "the ids may still be in %zu %s: %s", report->n_missed,
                     report->n_missed == 1 ? "place" : "places", report->missed.message);
}
