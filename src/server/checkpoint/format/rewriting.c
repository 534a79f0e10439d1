/* The part is read twice. The first pass reads only the table, and counts what stays of it, which fixes the
 * layout of the new file. The second copies every variable, and checks every checksum on the way. */
#include "server/checkpoint/format/rewriting.h"

#include "common/wire/admission_count.h"
#include "server/checkpoint/format/data_writer.h"
#include "server/checkpoint/format/manifest_cache.h"

typedef struct {
    const PsErasure *erasure;
    PsIdMap counts; /* the keys of the ids' admission counts */
    PsCharge charge;
    uint64_t n_kept[TENSOR_KEYS + 1]; /* the table's admission counts, removals and rows that stay */

    /* For the second pass. */
    GArray *variables; /* of PsSavedVariable */
    GPtrArray *owned;  /* what those point to */
    PsDataWriter *writer;
    size_t index; /* of the variable at hand */
    bool is_table;
} PsRewriting;

static void rewriting_clear(PsRewriting *rewriting)
{
    g_clear_pointer(&rewriting->writer, data_writer_free);
    g_clear_pointer(&rewriting->variables, g_array_unref);
    g_clear_pointer(&rewriting->owned, g_ptr_array_unref);
    id_map_clear(&rewriting->counts);
    charge_release(&rewriting->charge);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsRewriting, rewriting_clear)

static bool is_the_table(const PsErasure *erasure, const PsSavedVariable *variable)
{
    return variable->definition->width && g_str_equal(variable->definition->name, erasure->table);
}

static void filter(const PsRewriting *rewriting, PsBatch *batch)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < batch->n_keys; i++) {
        int64_t key = batch->keys[i];
        if (batch->is_admission
                ? !id_map_has(&rewriting->counts, (int64_t)admission_key_of_count((uint64_t)key))
                : !id_map_has(rewriting->erasure->ids, key))
            batch_move(batch, i, n_kept++);
    }
    batch_truncate(batch, n_kept);
}

/* ---- The first pass ---- */

static PsStatus find_admission_keys(PsRewriting *rewriting, const PsDefinition *table, PsError *error)
{
    const PsIdMap *ids = rewriting->erasure->ids;
    size_t size = id_map_capacity_for(ids->n_ids) * ID_MAP_BYTES_PER_ID;
    charge_force(&rewriting->charge, size);
    if (!id_map_reserve(&rewriting->counts, ids->n_ids))
        return error_no_memory(error, size);
    PsAdmissionHash hash = admission_hash_of(table);
    for (size_t i = 0; i < ids->n_ids; i++)
        id_map_add(&rewriting->counts, (int64_t)admission_key_of_id(hash, ids->ids[i]), &(uint32_t){0});
    return PS_OK;
}

static PsStatus count_kept(void *object, PsBatch *batch, PsError *error)
{
    PsRewriting *rewriting = object;
    filter(rewriting, batch);
    rewriting->n_kept[tensor_of_keys(batch)] += batch->n_keys;
    return PS_OK;
}

static PsStatus look_for_ids(PsRewriting *rewriting, const PsManifest *manifest, bool *has_tablep,
                             bool *has_idsp, PsError *error)
{
    g_autoptr(PsDataReader) reader = NULL;
    TRY(data_reader_open(manifest, NULL, rewriting->erasure->budget, &reader, error));
    for (const PsSavedVariable *variable; (variable = data_reader_variable(reader));) {
        if (is_the_table(rewriting->erasure, variable)) {
            *has_tablep = true;
            if (variable->n_counts)
                TRY(find_admission_keys(rewriting, variable->definition, error));
            TRY(data_reader_read(reader, &(PsBatchSink){.take = count_kept, .object = rewriting}, error));
            for (size_t tensor = 0; tensor <= TENSOR_KEYS; tensor++)
                *has_idsp |= rewriting->n_kept[tensor] < saved_length(variable, tensor);
        }
        TRY(data_reader_advance(reader, error));
    }
    return PS_OK;
}

/* ---- The second pass ---- */

static void *own(PsRewriting *rewriting, const void *bytes, size_t size)
{
    void *copy = g_memdup2(bytes, size);
    g_ptr_array_add(rewriting->owned, copy);
    charge_force(&rewriting->charge, allocation_size(size));
    return copy;
}

static void add_variable(PsRewriting *rewriting, PsSavedVariable variable)
{
    PsLayout *layout = own(rewriting, variable.layout, sizeof *layout);
    for (PsPlane *plane = layout->planes; plane < layout->planes + layout->n_planes; plane++)
        plane->name = own(rewriting, plane->name, strlen(plane->name) + 1);
    variable.layout = layout;
    variable.definition = own(rewriting, variable.definition, sizeof *variable.definition);
    variable.tuned = own(rewriting, variable.tuned, strlen(variable.tuned) + 1);
    if (is_the_table(rewriting->erasure, &variable)) {
        variable.n_counts = rewriting->n_kept[TENSOR_ADMISSION];
        variable.n_removed = rewriting->n_kept[TENSOR_REMOVED];
        variable.n_keys = rewriting->n_kept[TENSOR_KEYS];
        variable.n_elements = variable.n_keys * variable.definition->width;
    }
    g_array_append_val(rewriting->variables, variable);
}

/* Also gives the draft the trainers' states. */
static PsStatus list_variables(PsRewriting *rewriting, const PsManifest *manifest, PsManifest *draft,
                               PsError *error)
{
    rewriting->variables = g_array_new(false, false, sizeof(PsSavedVariable));
    rewriting->owned = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(PsDataReader) reader = NULL;
    TRY(data_reader_open(manifest, draft->states, rewriting->erasure->budget, &reader, error));
    while (data_reader_variable(reader)) {
        add_variable(rewriting, *data_reader_variable(reader));
        TRY(data_reader_advance(reader, error));
    }
    return PS_OK;
}

static PsStatus changed_meanwhile(PsError *error)
{
    return error_set(error, PS_CORRUPT, "it changed while it was being read");
}

static PsStatus write_kept(void *object, PsBatch *batch, PsError *error)
{
    PsRewriting *rewriting = object;
    if (rewriting->is_table) {
        filter(rewriting, batch);
        uint64_t *n_leftp = &rewriting->n_kept[tensor_of_keys(batch)];
        if (__builtin_sub_overflow(*n_leftp, batch->n_keys, n_leftp))
            return changed_meanwhile(error);
    }
    return data_writer_append(rewriting->writer, rewriting->index, batch, error);
}

static bool is_as_listed(const PsRewriting *rewriting, const PsSavedVariable *variable)
{
    if (rewriting->index == rewriting->variables->len)
        return false;
    const PsSavedVariable *listed = &g_array_index(rewriting->variables, PsSavedVariable, rewriting->index);
    return saved_lie_alike(variable, listed) &&
           (rewriting->is_table ||
            (variable->n_keys == listed->n_keys && variable->n_elements == listed->n_elements &&
             variable->n_removed == listed->n_removed && variable->n_counts == listed->n_counts));
}

static PsStatus write_draft(PsRewriting *rewriting, const PsManifest *manifest, const char *directory,
                            PsError *error)
{
    PsBudget *budget = rewriting->erasure->budget;
    g_autoptr(PsManifest) draft = manifest_copy(manifest, directory);
    TRY(list_variables(rewriting, manifest, draft, error));
    TRY(files_make_directory(directory, error));
    TRY(data_writer_open(draft, (PsSavedVariable *)rewriting->variables->data, rewriting->variables->len,
                         budget, &rewriting->writer, error));
    g_autoptr(PsDataReader) reader = NULL;
    TRY(data_reader_open(manifest, NULL, budget, &reader, error));
    for (const PsSavedVariable *variable; (variable = data_reader_variable(reader)); rewriting->index++) {
        rewriting->is_table = is_the_table(rewriting->erasure, variable);
        if (!is_as_listed(rewriting, variable))
            return changed_meanwhile(error);
        TRY(data_reader_read(reader, &(PsBatchSink){.take = write_kept, .object = rewriting}, error));
        TRY(data_reader_advance(reader, error));
    }
    TRY(data_writer_finish(rewriting->writer, error));
    for (const char *const *name = (const char *const[]){DATA_FILE, MANIFEST_FILE, ".", NULL}; *name;
         name++) {
        g_autofree char *old = g_build_filename(manifest->directory, *name, NULL);
        g_autofree char *new = g_build_filename(directory, *name, NULL);
        TRY(files_copy_access(old, new, error));
    }
    return PS_OK;
}

/* ---- Replacing the files ---- */

static PsStatus move_up(const char *directory, const char *file, PsError *error)
{
    g_autofree char *from = NULL, *to = g_build_filename(directory, file, NULL);
    TRY(manifest_locate_file(directory, file, &from, error));
    return g_str_equal(from, to) ? PS_OK : files_rename(from, to, error);
}

static PsStatus finish(const char *directory, PsError *error)
{
    g_autofree char *draft = g_build_filename(directory, DRAFT_DIRECTORY, NULL);
    g_autofree char *rewritten = g_build_filename(directory, REWRITTEN_DIRECTORY, NULL);
    TRY(files_remove(draft, error));
    if (files_known_absent(rewritten))
        return PS_OK;
    TRY(files_sync_parent(rewritten, error)); /* no old file goes before both new ones count for good */
    TRY(move_up(directory, DATA_FILE, error));
    TRY(move_up(directory, MANIFEST_FILE, error));
    TRY(files_sync_parent(rewritten, error)); /* an earlier attempt may have failed after its last rename */
    return files_remove(rewritten, error);
}

PsStatus rewriting_run(const PsManifest *manifest, const PsErasure *erasure, PsRewritten *outcome,
                       PsError *error)
{
    TRY(finish(manifest->directory, error));
    g_auto(PsRewriting) rewriting = {.erasure = erasure, .charge = CHARGE(erasure->budget, MEMORY_MANIFESTS)};
    bool has_ids = false;
    TRY(look_for_ids(&rewriting, manifest, &outcome->has_table, &has_ids, error));
    if (!has_ids)
        return PS_OK;

    g_autofree char *draft = g_build_filename(manifest->directory, DRAFT_DIRECTORY, NULL);
    g_autofree char *rewritten = g_build_filename(manifest->directory, REWRITTEN_DIRECTORY, NULL);
    PsStatus status =
        write_draft(&rewriting, manifest, draft, error) ?: files_rename(draft, rewritten, error);
    g_clear_pointer(&rewriting.writer, data_writer_free);
    manifest_cache_forget(manifest->directory,
                          NULL); /* the writer has cached the draft as if it were a part */
    if (status != PS_OK) {
        files_remove(draft, &(PsError){0}); /* the disk may be full */
        return status;
    }
    outcome->was_rewritten = true;
    return finish(manifest->directory, error);
}
