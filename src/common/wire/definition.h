/* What a variable is, apart from its values. A plain value that may be copied. */
#pragma once

#include "common/base/text.h"
#include "common/wire/dtype.h"
#include "common/wire/placement.h"

#define MAX_WIDTH BLOCK_ELEMENTS
#define MAX_ELEMENTS ((int64_t)1 << 40)
#define MAX_VARIABLES (1u << 20)
#define MAX_SPEC 255

typedef struct {
    size_t width; /* 0 for a dense variable */
    size_t n_elements;
    PsDtype dtype;
    PsReduce reduce;
    bool on_arrival;
    double scale;
    uint64_t seed;
    PsDtype storage; /* these five are a table's, as in PsSpec */
    uint32_t admit_after, expire_steps;
    uint64_t admit_memory, max_rows;
    size_t n_dims;
    int64_t shape[PS_MAX_DIMS];
    char name[MAX_NAME + 1];
    char init[MAX_SPEC + 1];
    char optimizer[MAX_SPEC + 1];
} PsDefinition;

/* What a variable holds, and what its table has turned away or lost since the server started; as in PsInfo.
 */
typedef struct {
    uint64_t rows, bytes, unadmitted, expired, evicted;
} PsPartStats;

/* A table if `width` is not 0. Checks all but the initializer and the optimizer, which the server reads. */
PsStatus definition_init(PsDefinition *definition, const char *name, const int64_t *shape, size_t n_dims,
                         int64_t width, const PsSpec *spec, PsError *error);

/* "float32 [784, 128]" or "table of width 32", which may end with " in bfloat16". */
char *definition_describe(const PsDefinition *definition);

static inline uint32_t definition_n_blocks(const PsDefinition *definition)
{
    return (uint32_t)((definition->n_elements + BLOCK_ELEMENTS - 1) / BLOCK_ELEMENTS);
}

static inline size_t definition_block_elements(const PsDefinition *definition, uint32_t block)
{
    return MIN(BLOCK_ELEMENTS, definition->n_elements - block * BLOCK_ELEMENTS);
}

static inline size_t definition_block_size(const PsDefinition *definition, uint32_t block)
{
    return definition_block_elements(definition, block) * dtypes[definition->dtype].size;
}

/* Fails unless the variable is a table if `rows`, and dense if not. */
PsStatus definition_check_kind(const PsDefinition *definition, bool rows, PsError *error);
