/* snapshot_take() runs under the job's lock, so it notes only what could change afterwards: each part's
 * optimizer settings, and whether the part is saved whole. Definitions do not change, and are not copied.
 *
 * snapshot_write() then walks the parts twice. The first walk counts blocks and rows, which fixes the layout
 * of the data file. The second writes them, together with the copies that writers have left meanwhile. */
#include "server/checkpoint/snapshot.h"

#include <xxhash.h>

#include "server/base/progress.h"
#include "server/checkpoint/format/data_writer.h"

/* Spelling settings out takes microseconds. Most parts share theirs, so each distinct optimizer is spelled
 * once, and not before snapshot_write(). */
typedef struct {
    PsOptimizer optimizer;
    char text[MAX_SPEC + 1];
} PsSpelledOptimizer;

static guint hash_optimizer(const void *object)
{
    const PsOptimizer *optimizer = object;
    return (guint)XXH3_64bits(optimizer->settings, sizeof optimizer->settings);
}

/* By their bits, since 0 and -0 are spelled differently. */
static gboolean same_optimizer(const void *a, const void *b)
{
    const PsOptimizer *first = a, *second = b;
    return first->kind == second->kind &&
           memcmp((const void *)first->settings, (const void *)second->settings, sizeof first->settings) == 0;
}

/* Where the text of the part's present settings will be. */
static const char *note_optimizer(PsSnapshot *snapshot, PsPart *part)
{
    PsOptimizer optimizer = part_optimizer(part);
    PsSpelledOptimizer *spelled = g_hash_table_lookup(snapshot->optimizers, &optimizer);
    if (!spelled) {
        spelled = g_new(PsSpelledOptimizer, 1);
        spelled->optimizer = optimizer;
        g_hash_table_add(snapshot->optimizers, spelled);
        charge_force(&snapshot->charge, allocation_size(sizeof *spelled));
    }
    return spelled->text;
}

static void spell_optimizer(void *object, void *same, void *unused)
{
    PsSpelledOptimizer *spelled = object;
    optimizer_format(&spelled->optimizer, spelled->text);
}

PsSnapshot *snapshot_take(PsStore *store, GPtrArray *parts, PsManifest *manifest, uint32_t base_epoch)
{
    PsSnapshot *snapshot = g_new(PsSnapshot, 1);
    *snapshot = (PsSnapshot){
        .store = store,
        .parts = parts,
        .epoch = store->epoch,
        .manifest = manifest,
        .variables = g_new(PsSavedVariable, parts->len),
        .optimizers = g_hash_table_new_full(hash_optimizer, same_optimizer, g_free, NULL),
        .charge = CHARGE(store->charge.budget, MEMORY_MANIFESTS),
    };
    charge_force(&snapshot->charge, parts->len * (sizeof(PsSavedVariable) + sizeof(PsPart *)));
    for (size_t i = 0; i < parts->len; i++) {
        PsPart *part = parts->pdata[i];
        part->first_saved = part->first_saved ?: snapshot->epoch;
        bool whole = part->first_saved > base_epoch ||
                     (part_removals(part) && !removals_pin(part_removals(part), base_epoch));
        snapshot->variables[i] = (PsSavedVariable){
            .definition = &part->definition,
            .layout = &part->tracker.layout,
            .tuned = note_optimizer(snapshot, part),
            .whole = whole,
        };
        tracker_start(&part->tracker, i, whole ? 0 : base_epoch + 1);
    }
    store->epoch++;
    return snapshot;
}

void snapshot_free(PsSnapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        PsPart *part = snapshot->parts->pdata[i];
        tracker_stop(&part->tracker);
        if (part_removals(part))
            removals_unpin(part_removals(part));
        if (part_admission(part))
            admission_release(part_admission(part));
    }
    for (PsCopies *copies; (copies = store_take_copies(snapshot->store));)
        store_release_copies(snapshot->store, copies);
    g_ptr_array_unref(snapshot->parts);
    manifest_free(snapshot->manifest);
    g_free(snapshot->variables);
    g_hash_table_unref(snapshot->optimizers);
    charge_release(&snapshot->charge);
    g_free(snapshot);
}

static bool walk(PsPart *part, PsBatch *batch)
{
    progress_note();
    return part_walk(part, batch);
}

static void count_part(const PsSnapshot *snapshot, size_t index)
{
    PsPart *part = snapshot->parts->pdata[index];
    while (walk(part, NULL))
        continue;
    PsSavedVariable *variable = &snapshot->variables[index];
    variable->n_keys = part->tracker.n_keys;
    variable->n_elements = part->tracker.n_elements;
    if (part_removals(part))
        variable->n_removed = removals_count(part_removals(part), snapshot->epoch);
    if (part_admission(part))
        variable->n_counts = admission_freeze(part_admission(part), &part->tracker);
    if (!variable->n_keys)
        tracker_stop(&part->tracker);
}

static PsStatus write_removed(PsSnapshot *snapshot, PsDataWriter *writer, size_t index, PsError *error)
{
    PsPart *part = snapshot->parts->pdata[index];
    PsBatch batch = {.n_keys = snapshot->variables[index].n_removed, .removes = true};
    g_autofree int64_t *ids = batch.keys = g_new(int64_t, batch.n_keys);
    charge_force(&snapshot->charge, batch.n_keys * sizeof *ids);
    removals_take(part_removals(part), snapshot->epoch, ids, batch.n_keys);
    PsStatus status = data_writer_append(writer, index, &batch, error);
    charge_refund(&snapshot->charge, batch.n_keys * sizeof *ids);
    return status;
}

static PsStatus write_admission(PsSnapshot *snapshot, PsDataWriter *writer, size_t index, PsError *error)
{
    PsAdmission *admission = part_admission(snapshot->parts->pdata[index]);
    g_autofree PsBatch *batch = batch_new_for_keys(SIZE_MAX);
    batch->is_admission = true;
    uint32_t position = 0;
    do {
        admission_take(admission, &position, batch);
        TRY(data_writer_append(writer, index, batch, error));
    } while (batch->n_keys);
    admission_release(admission);
    return PS_OK;
}

static PsStatus write_copies(PsSnapshot *snapshot, PsDataWriter *writer, PsError *error)
{
    for (PsCopies *copies; (copies = store_take_copies(snapshot->store));) {
        PsStatus status = data_writer_append(writer, copies->tracker->index, copies->batch, error);
        store_release_copies(snapshot->store, copies);
        TRY(status);
    }
    return PS_OK;
}

static PsStatus write_part(PsSnapshot *snapshot, PsDataWriter *writer, size_t index, PsError *error)
{
    PsPart *part = snapshot->parts->pdata[index];
    const PsSavedVariable *variable = &snapshot->variables[index];
    g_autofree PsBatch *batch = batch_new_sized(variable->definition, variable->layout, variable->n_keys);
    charge_force(&snapshot->charge, batch->allocated);
    for (bool more = true; more;) {
        if (snapshot->is_given_up && *snapshot->is_given_up)
            return error_set(error, PS_CANCELLED, "it was given up");
        more = walk(part, batch);
        if (!more || batch->n_keys == batch->capacity) {
            TRY(data_writer_append(writer, index, batch, error));
            batch_empty(batch);
        }
        /* Copies do not wait for their part's turn, since a writer may be waiting for their memory. */
        TRY(write_copies(snapshot, writer, error));
    }
    charge_refund(&snapshot->charge, batch->allocated);
    tracker_stop(&part->tracker); /* its writers need wait no longer */
    return PS_OK;
}

PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error)
{
    g_hash_table_foreach(snapshot->optimizers, spell_optimizer, NULL);
    for (size_t i = 0; i < snapshot->parts->len; i++)
        count_part(snapshot, i);
    g_autoptr(PsDataWriter) writer = NULL;
    TRY(data_writer_open(snapshot->manifest, snapshot->variables, snapshot->parts->len,
                         snapshot->charge.budget, &writer, error));
    for (size_t i = 0; i < snapshot->parts->len; i++) {
        if (snapshot->variables[i].n_counts)
            TRY(write_admission(snapshot, writer, i, error));
        if (snapshot->variables[i].n_removed)
            TRY(write_removed(snapshot, writer, i, error));
        if (snapshot->variables[i].n_keys)
            TRY(write_part(snapshot, writer, i, error));
    }
    return data_writer_finish(writer, error);
}
