/* What one shard's part of a checkpoint holds, as its manifest.json says (docs/checkpoint-format.md). */
#pragma once

#include "common/wire/batch.h"
#include "common/wire/rules.h"

#define CHECKPOINT_FORMAT 1
#define MANIFEST_FILE "manifest.json"
#define DATA_FILE "data.safetensors"

/* A variable's tensors in the data file. */
enum {
    TENSOR_REMOVED, /* only if there are any */
    TENSOR_KEYS,
    TENSOR_UPDATES,
    TENSOR_VALUES, /* and then the other planes */
    MAX_TENSORS = TENSOR_VALUES + MAX_PLANES
};

typedef struct {
    PsDefinition definition;  /* as declared */
    char tuned[MAX_SPEC + 1]; /* the optimizer with its settings at the time */
    bool whole;               /* or only what changed since the parent */
    uint64_t n_keys, n_elements, n_removed;
    PsLayout layout;
    uint64_t checksums[MAX_TENSORS];
} PsSavedVariable;

/* Its tensors are those from the first up to the end. */
static inline size_t saved_first_tensor(const PsSavedVariable *variable)
{
    return variable->n_removed ? TENSOR_REMOVED : TENSOR_KEYS;
}

static inline size_t saved_end_tensor(const PsSavedVariable *variable)
{
    return TENSOR_VALUES + variable->layout.n_planes;
}

/* The last part of a tensor's name. */
const char *saved_tensor_name(const PsSavedVariable *variable, size_t tensor);

typedef struct {
    char *directory; /* that it was read from, or is written to */
    char *job;
    uint64_t identity;
    PsShard shard;
    uint64_t id;
    uint64_t parent; /* 0 for a full checkpoint */
    char *name;      /* "" if it has none */
    int64_t step;
    uint64_t n_skipped; /* of those steps, on this shard */
    int64_t time;       /* seconds since 1970 */
    GHashTable *states; /* rank to GBytes */
    GArray *variables;  /* of PsSavedVariable, by name */
    uint64_t file_size, header_size, header_checksum;
} PsManifest;

PsManifest *manifest_new(const char *job, const char *name);
void manifest_free(PsManifest *manifest);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsManifest, manifest_free)

/* Between two tables like `states`. */
void manifest_copy_states(GHashTable *from, GHashTable *to);

/* The result is valid until the next is added. */
PsSavedVariable *manifest_add_variable(PsManifest *manifest, const PsDefinition *definition,
                                       const PsLayout *layout);

/* A newer format is PS_PROTOCOL, and damage is PS_CORRUPT. */
PsStatus manifest_read(const char *directory, PsManifest **manifestp, PsError *error);
PsStatus manifest_write(const PsManifest *manifest, PsError *error);
