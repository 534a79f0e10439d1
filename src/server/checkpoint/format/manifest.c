#include "server/checkpoint/format/manifest.h"

#include "server/checkpoint/format/files.h"

static uint64_t capped_sum(uint64_t a, uint64_t b)
{
    return a + MIN(b, UINT64_MAX - a);
}

bool saved_lie_alike(const PsSavedVariable *a, const PsSavedVariable *b)
{
    bool alike = definitions_have_same_shape(a->definition, b->definition) &&
                 a->layout->n_planes == b->layout->n_planes;
    for (size_t i = 0; alike && i < a->layout->n_planes; i++)
        alike = plane_size(&a->layout->planes[i], 1) == plane_size(&b->layout->planes[i], 1);
    return alike;
}

void sections_add(PsSections *sections, const PsSavedVariable *variable)
{
    if (!variable->n_keys && !variable->n_elements && !variable->n_removed && !variable->n_counts)
        return;
    EACH_TENSOR (t, variable) {
        PsSavedTensor tensor = saved_tensor(variable, t);
        sections->bytes[tensor.section] = capped_sum(sections->bytes[tensor.section], tensor.size);
    }
}

uint64_t sections_total(const PsSections *sizes)
{
    return capped_sum(sections_starts(sizes, 0).bytes[N_SECTIONS - 1], sizes->bytes[N_SECTIONS - 1]);
}

PsSections sections_starts(const PsSections *sizes, uint64_t offset)
{
    PsSections starts = {{offset}};
    for (size_t i = 1; i < N_SECTIONS; i++)
        starts.bytes[i] = capped_sum(starts.bytes[i - 1], sizes->bytes[i - 1]);
    return starts;
}

PsManifest *manifest_new(const char *job, const char *name)
{
    return manifest_copy(&(PsManifest){.job = (char *)job, .name = (char *)name}, NULL);
}

PsManifest *manifest_copy(const PsManifest *manifest, const char *directory)
{
    PsManifest *copy = g_memdup2(manifest, sizeof *manifest);
    copy->directory = g_strdup(directory);
    copy->job = g_strdup(manifest->job);
    copy->name = g_strdup(manifest->name);
    copy->states = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    return copy;
}

void manifest_free(PsManifest *manifest)
{
    if (!manifest)
        return;
    g_free(manifest->directory);
    g_free(manifest->job);
    g_free(manifest->name);
    g_hash_table_unref(manifest->states);
    g_free(manifest);
}

PsStatus manifest_locate_file(const char *directory, const char *file, char **pathp, PsError *error)
{
    g_autofree char *rewritten = g_build_filename(directory, REWRITTEN_DIRECTORY, file, NULL);
    PsFileKind kind = FILE_ABSENT;
    TRY(files_look(rewritten, &kind, error));
    *pathp = kind == FILE_ABSENT ? g_build_filename(directory, file, NULL) : g_steal_pointer(&rewritten);
    return PS_OK;
}

static void copy_state(void *rank, void *state, void *states)
{
    g_hash_table_insert(states, rank, g_bytes_ref(state));
}

void manifest_copy_states(GHashTable *from, GHashTable *to)
{
    g_hash_table_foreach(from, copy_state, to);
}
