#include "server/checkpoint/snapshot.h"

#include "server/base/progress.h"
#include "server/checkpoint/format/data_file.h"

static void describe(PsManifest *manifest, PsPart *part, bool whole)
{
    PsOptimizer optimizer = part_optimizer(part);
    PsSavedVariable *variable = manifest_add_variable(manifest, &part->definition, &part->tracker.layout);
    optimizer_format(&optimizer, variable->tuned);
    variable->whole = whole;
}

PsSnapshot *snapshot_take(PsStore *store, GPtrArray *parts, PsManifest *manifest, uint32_t base_epoch)
{
    PsSnapshot *snapshot = g_new(PsSnapshot, 1);
    *snapshot = (PsSnapshot){store, parts, store->epoch, manifest};
    for (size_t i = 0; i < parts->len; i++) {
        PsPart *part = parts->pdata[i];
        part->first_saved = part->first_saved ?: snapshot->epoch;
        bool whole = part->first_saved > base_epoch ||
                     (part->table && !removals_pin(table_removals(part->table), base_epoch));
        describe(manifest, part, whole);
        tracker_start(&part->tracker, i, whole ? 0 : base_epoch + 1);
    }
    store->epoch++;
    return snapshot;
}

static GArray *take_removed(const PsSnapshot *snapshot, PsPart *part)
{
    return part->table ? removals_take(table_removals(part->table), snapshot->epoch)
                       : g_array_new(false, false, sizeof(int64_t));
}

void snapshot_free(PsSnapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        tracker_stop(&((PsPart *)snapshot->parts->pdata[i])->tracker);
        /* It may have failed before it came to that. */
        g_array_unref(take_removed(snapshot, snapshot->parts->pdata[i]));
    }
    for (PsCopies *copies; (copies = journal_take(snapshot->store));)
        journal_release(snapshot->store, copies);
    g_ptr_array_unref(snapshot->parts);
    manifest_free(snapshot->manifest);
    g_free(snapshot);
}

static bool walk(PsPart *part, PsBatch *batch)
{
    progress_note();
    return part->dense ? dense_walk(part->dense, batch) : table_walk(part->table, batch);
}

/* Copies go first, since they hold memory that a writer may be waiting for. */
static PsStatus write_copies(PsSnapshot *snapshot, PsDataFile *data_file, PsError *error)
{
    for (PsCopies *copies; (copies = journal_take(snapshot->store));) {
        PsStatus status = data_file_append(data_file, copies->tracker->index, copies->batch, error);
        journal_release(snapshot->store, copies);
        TRY(status);
    }
    return PS_OK;
}

PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error)
{
    g_autoptr(GPtrArray) removed = g_ptr_array_new_with_free_func((GDestroyNotify)g_array_unref);
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        PsPart *part = snapshot->parts->pdata[i];
        while (walk(part, NULL))
            continue;
        PsSavedVariable *variable = &g_array_index(snapshot->manifest->variables, PsSavedVariable, i);
        variable->n_keys = part->tracker.n_keys;
        variable->n_elements = part->tracker.n_elements;
        g_ptr_array_add(removed, take_removed(snapshot, part));
        variable->n_removed = ((GArray *)removed->pdata[i])->len;
    }
    g_autoptr(PsDataFile) data_file = NULL;
    TRY(data_file_create(snapshot->manifest, &data_file, error));
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        PsPart *part = snapshot->parts->pdata[i];
        const GArray *ids = removed->pdata[i];
        TRY(data_file_append(data_file, i, &(PsBatch){ids->len, (int64_t *)ids->data, .removes = true},
                             error));
        g_autofree PsBatch *batch = batch_new(&part->definition, &part->tracker.layout);
        for (bool more = true; more;) {
            more = walk(part, batch);
            if (!more || batch->n_keys == batch->capacity) {
                TRY(data_file_append(data_file, i, batch, error));
                batch_empty(batch);
            }
            TRY(write_copies(snapshot, data_file, error));
        }
    }
    return data_file_finish(data_file, error);
}
