/* What one shard's part of a checkpoint holds, as its manifest.json says (docs/checkpoint-format.md).
 *
 * The file has some 650 bytes for each variable, and a job may have a million variables. So a PsManifest has
 * only what the file says of the part as a whole. The variables pass by one at a time, as PsSavedVariable, on
 * their way out (manifest_writer.h) or in (manifest_reader.h). */
#pragma once

#include "common/wire/batch.h"
#include "common/wire/rules.h"

#define CHECKPOINT_FORMAT 1
#define MANIFEST_FILE "manifest.json"
#define DATA_FILE "data.safetensors"
#define PACKED_TENSOR "psd.packed" /* the only tensor in a header that cannot name them all */
#define MAX_MANIFEST (1024 * MIB)

/* A variable's tensors in the data file. */
enum {
    TENSOR_REMOVED, /* only if any rows were removed */
    TENSOR_KEYS,
    TENSOR_UPDATES,
    TENSOR_VALUES, /* and then the other planes */
    MAX_TENSORS = TENSOR_VALUES + MAX_PLANES
};

/* The pointers are borrowed, from the variable itself or from the manifest's reader. */
typedef struct {
    const PsDefinition *definition; /* as declared */
    const PsLayout *layout;
    const char *tuned; /* the optimizer with the settings that were in force */
    bool whole;        /* if false, the part has only what changed since its parent */
    uint64_t n_keys, n_elements, n_removed;
    uint64_t checksums[MAX_TENSORS];
} PsSavedVariable;

/* The variable has the tensors from saved_first_tensor() up to, not including, saved_end_tensor(). */
static inline size_t saved_first_tensor(const PsSavedVariable *variable)
{
    return variable->n_removed ? TENSOR_REMOVED : TENSOR_KEYS;
}

static inline size_t saved_end_tensor(const PsSavedVariable *variable)
{
    return TENSOR_VALUES + variable->layout->n_planes;
}

/* Call it at each `index` of a pass over all variables. Their definitions lie scattered over the heap, and
 * the pass would otherwise wait for each. */
static inline void saved_prefetch(const PsSavedVariable *variables, size_t index, size_t n_variables)
{
    const PsSavedVariable *later = &variables[MIN(index + 4, n_variables - 1)];
    __builtin_prefetch(later->definition);
    __builtin_prefetch(later->definition->name);
    __builtin_prefetch(later->definition->init);
    __builtin_prefetch(later->definition->optimizer);
    __builtin_prefetch(later->layout);
    __builtin_prefetch(&later->layout->planes[2]);
}

/* The data file has a *section* for the tensors of each element size: 8, 4, 2 and 1 bytes, in this order. So
 * all tensors are aligned. Within a section they follow the manifest's order. */
#define N_SECTIONS 4

/* A size or an offset for each section. Sums stop at UINT64_MAX, which no file reaches. */
typedef struct {
    uint64_t bytes[N_SECTIONS];
} PsSections;

typedef struct {
    const char *name; /* what follows the variable's name and a slash */
    PsDtype dtype;
    unsigned section;
    size_t n_dims;
    int64_t shape[2];
    uint64_t size; /* in bytes */
} PsSavedTensor;

static inline PsSavedTensor saved_tensor(const PsSavedVariable *variable, size_t tensor)
{
    static const PsPlane before_values[] = {
        [TENSOR_REMOVED] = {"removed", PS_INT64},
        [TENSOR_KEYS] = {"keys", PS_INT64},
        [TENSOR_UPDATES] = {"updates", PS_INT32},
    };
    const PsPlane *plane =
        tensor < TENSOR_VALUES ? &before_values[tensor] : &variable->layout->planes[tensor - TENSOR_VALUES];
    uint64_t length = tensor == TENSOR_REMOVED ? variable->n_removed : variable->n_keys, size = 0;
    if (tensor >= TENSOR_VALUES && !plane->columns)
        length = variable->n_elements;
    if (__builtin_mul_overflow(length, plane_size(plane, 1), &size))
        size = UINT64_MAX;
    return (PsSavedTensor){
        .name = plane->name,
        .dtype = plane->dtype,
        .section = N_SECTIONS - 1 - (unsigned)__builtin_ctzll(dtypes[plane->dtype].size),
        .n_dims = plane->columns ? 2 : 1,
        .shape = {(int64_t)length, plane->columns},
        .size = size,
    };
}

/* Adds the sizes of the variable's tensors to their sections. */
void sections_add(PsSections *sections, const PsSavedVariable *variable);
uint64_t sections_total(const PsSections *sizes);
/* Where sections of these sizes begin, if the first begins at `offset`. */
PsSections sections_starts(const PsSections *sizes, uint64_t offset);

typedef struct {
    char *directory; /* that it was read from, or is written to */
    char *job;
    uint64_t identity;
    PsShard shard;
    uint64_t id;
    uint64_t parent; /* 0 for a full checkpoint */
    char *name;      /* "" if it has none */
    int64_t step;
    uint64_t n_skipped; /* steps that this shard's values lack */
    int64_t time;       /* seconds since 1970 */
    /* A trainer's rank to its state, as GBytes. In a manifest that was read, chain_read() fills it. */
    GHashTable *states;
    uint64_t file_size, header_size, header_checksum; /* of the data file */
    PsSections sizes;                                 /* of the data file's sections */
    uint64_t checksum;                                /* of the manifest's own file */
} PsManifest;

PsManifest *manifest_new(const char *job, const char *name);
/* The copy has no states. */
PsManifest *manifest_copy(const PsManifest *manifest, const char *directory);
void manifest_free(PsManifest *manifest);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsManifest, manifest_free)

/* Both tables map ranks to GBytes, as `states` does. */
void manifest_copy_states(GHashTable *from, GHashTable *to);
