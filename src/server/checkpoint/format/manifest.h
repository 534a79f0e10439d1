/* What one shard's part of a checkpoint holds, as its manifest.json says (docs/checkpoint-format.md).
 *
 * The file has some 650 bytes for each variable, and a job may have a million variables. So a PsManifest has
 * only what the file says of the part as a whole. The variables pass by one at a time, as PsSavedVariable, on
 * their way out (manifest_writer.h) or in (manifest_reader.h). */
#pragma once

#include "common/wire/batch.h"
#include "common/wire/rules.h"

#define CHECKPOINT_FORMAT 2
#define MANIFEST_FILE "manifest.json"
#define DATA_FILE "data.safetensors"
#define REWRITTEN_DIRECTORY "rewritten" /* in a part's; it has files that replace the part's own */
#define PACKED_TENSOR "psd.packed"      /* the only tensor in a header that cannot name them all */
#define MAX_MANIFEST (1024 * MIB)

/* A variable's tensors in the data file. */
enum {
    TENSOR_ADMISSION, /* only if it has any admission counts */
    TENSOR_REMOVED,   /* only if any rows were removed */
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
    uint64_t n_keys, n_elements, n_removed, n_counts;
    uint64_t checksums[MAX_TENSORS];
} PsSavedVariable;

static inline size_t saved_end_tensor(const PsSavedVariable *variable)
{
    return TENSOR_VALUES + variable->layout->n_planes;
}

/* The first tensor from this one on that the variable has, unless that is at or beyond its end. */
static inline size_t saved_tensor_from(const PsSavedVariable *variable, size_t tensor)
{
    tensor += tensor == TENSOR_ADMISSION && !variable->n_counts;
    return tensor + (tensor == TENSOR_REMOVED && !variable->n_removed);
}

#define EACH_TENSOR(tensor, variable)                                                           \
    for (size_t tensor = saved_tensor_from(variable, 0); (tensor) < saved_end_tensor(variable); \
         (tensor) = saved_tensor_from(variable, (tensor) + 1))

/* The tensor that has the batch's keys. Only TENSOR_KEYS is followed by others that belong to those. */
static inline size_t tensor_of_keys(const PsBatch *batch)
{
    return batch->is_admission ? TENSOR_ADMISSION : batch->removes ? TENSOR_REMOVED : TENSOR_KEYS;
}

static inline size_t tensor_after_batch(const PsSavedVariable *variable, const PsBatch *batch)
{
    return batch_has_only_keys(batch) ? tensor_of_keys(batch) + 1 : saved_end_tensor(variable);
}

static inline uint64_t saved_length(const PsSavedVariable *variable, size_t tensor)
{
    return tensor == TENSOR_ADMISSION ? variable->n_counts
           : tensor == TENSOR_REMOVED ? variable->n_removed
                                      : variable->n_keys;
}

/* Whether the two variables' blocks or rows have the same planes, of the same sizes. */
bool saved_lie_alike(const PsSavedVariable *a, const PsSavedVariable *b);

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
        [TENSOR_ADMISSION] = {"admission", PS_INT64},
        [TENSOR_REMOVED] = {"removed", PS_INT64},
        [TENSOR_KEYS] = {"keys", PS_INT64},
        [TENSOR_UPDATES] = {"updates", PS_INT32},
    };
    const PsPlane *plane =
        tensor < TENSOR_VALUES ? &before_values[tensor] : &variable->layout->planes[tensor - TENSOR_VALUES];
    uint64_t length = saved_length(variable, tensor), size = 0;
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
    uint64_t uptime;    /* seconds for which this shard has served the job */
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

/* Where the part in this directory has MANIFEST_FILE or DATA_FILE. */
PsStatus manifest_locate_file(const char *directory, const char *file, char **pathp, PsError *error);

/* Both tables map ranks to GBytes, as `states` does. */
void manifest_copy_states(GHashTable *from, GHashTable *to);
