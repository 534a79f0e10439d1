#include "server/store/snapshot.h"

#include "server/checkpoint/archive.h"

static void describe(PsManifest *manifest, PsPart *part, bool whole)
{
    PsOptimizer optimizer = part_optimizer(part);
    const char *states[MAX_STATES];
    size_t n_states = 0;
    for (unsigned i = 0; i < MAX_STATES; i++)
        if (optimizer.layout & 1u << i)
            states[n_states++] = optimizer.kind->states[i];
    PsSavedVariable *variable = manifest_add_variable(manifest, &part->definition, states, n_states);
    optimizer_format(&optimizer, variable->tuned);
    variable->whole = whole;
}

PsSnapshot *snapshot_take(PsJournal *journal, GPtrArray *parts, PsManifest *manifest, uint32_t base_epoch)
{
    PsSnapshot *snapshot = g_new(PsSnapshot, 1);
    *snapshot = (PsSnapshot){journal, parts, journal->epoch, manifest};
    for (size_t i = 0; i < parts->len; i++) {
        PsPart *part = parts->pdata[i];
        part->first_saved = part->first_saved ?: snapshot->epoch;
        bool whole = part->first_saved > base_epoch;
        describe(manifest, part, whole);
        tracker_start(&part->tracker, i, whole ? 0 : base_epoch + 1);
    }
    journal->epoch++;
    return snapshot;
}

void snapshot_free(PsSnapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->parts->len; i++)
        tracker_stop(&((PsPart *)snapshot->parts->pdata[i])->tracker);
    for (PsCopies *copies; (copies = journal_take(snapshot->journal));)
        journal_release(snapshot->journal, copies);
    g_ptr_array_unref(snapshot->parts);
    manifest_free(snapshot->manifest);
    g_free(snapshot);
}

static bool walk(PsPart *part, PsBatch *batch)
{
    return part->dense ? dense_walk(part->dense, batch) : table_walk(part->table, batch);
}

/* Copies go first, since they hold memory that a writer may be waiting for. */
static PsStatus write_copies(PsSnapshot *snapshot, PsArchive *archive, PsError *error)
{
    for (PsCopies *copies; (copies = journal_take(snapshot->journal));) {
        PsStatus status = archive_append(archive, copies->tracker->index, copies->batch, error);
        journal_release(snapshot->journal, copies);
        TRY(status);
    }
    return PS_OK;
}

PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error)
{
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        PsPart *part = snapshot->parts->pdata[i];
        while (walk(part, NULL))
            continue;
        PsSavedVariable *variable = &g_array_index(snapshot->manifest->variables, PsSavedVariable, i);
        variable->n_keys = part->tracker.n_keys;
        variable->n_elements = part->tracker.n_elements;
    }
    g_autoptr(PsArchive) archive = NULL;
    TRY(archive_create(snapshot->manifest, &archive, error));
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        PsPart *part = snapshot->parts->pdata[i];
        g_autofree PsBatch *batch = batch_new(&part->definition, part->tracker.n_planes);
        for (bool more = true; more;) {
            more = walk(part, batch);
            if (!more || batch->n_keys == batch->capacity) {
                TRY(archive_append(archive, i, batch, error));
                batch_empty(batch);
            }
            TRY(write_copies(snapshot, archive, error));
        }
    }
    return archive_finish(archive, error);
}
