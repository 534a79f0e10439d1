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
    PsDtype storage; /* this and the policies that follow are a table's, as in PsSpec */
    uint64_t admit_after, admit_memory, expire_steps, expire_seconds, max_rows, cache_bytes;
    uint64_t revision; /* how often it has been altered */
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
    uint64_t strays; /* the rows that a move has brought ahead of its switch; only the shard knows this */
} PsPartStats;

/* The rows that calls have asked a table for or written, since the server started. */
typedef struct {
    uint64_t reads, misses, writes; /* a *miss* is a read that found no row */
} PsTraffic;

/* For a table with a cache. The counts are since the server started. */
typedef struct {
    uint64_t cold_rows, space; /* what it has on disk now, and the bytes of its file */
    uint64_t hits, misses;     /* rows that a read found in memory, or had to wait for */
    uint64_t reads, bytes_read, bytes_written;
    uint64_t bytes_spilled; /* of the rows that have left the cache, so without what compaction has written */
} PsCacheStats;

/* A table's *policies* decide which ids have a row, and where that lies. Each is a uint64_t of the same name
 * in three structs. */
typedef struct {
    const char *name;
    size_t in_definition, in_spec, in_alteration;
    bool may_be_unknown; /* to a psd of an earlier release */
} PsPolicy;

#define N_POLICIES 6

extern const PsPolicy policies[N_POLICIES];

static inline uint64_t definition_policy(const PsDefinition *definition, const PsPolicy *policy)
{
    return G_STRUCT_MEMBER(const uint64_t, definition, policy->in_definition);
}

static inline bool definition_expires(const PsDefinition *definition)
{
    return definition->expire_steps || definition->expire_seconds;
}

/* A warning, for the name of a table. */
#define EXPIRES_UNTRAINED                                                                         \
    "table '%s' has an expiry and no optimizer, and reading a row does not keep it; so each row " \
    "goes unless it is assigned again in time"

/* A table if `width` is not 0. Checks all but the initializer and the optimizer, which the server reads. */
PsStatus definition_init(PsDefinition *definition, const char *name, const int64_t *shape, size_t n_dims,
                         int64_t width, const PsSpec *spec, PsError *error);

/* The spec from which definition_init() makes this definition. It borrows the strings. */
PsSpec definition_spec(const PsDefinition *definition);

/* Whether the two have the same width and storage, or else the same dtype and shape. */
bool definitions_have_same_shape(const PsDefinition *a, const PsDefinition *b);
bool definitions_have_same_policies(const PsDefinition *a, const PsDefinition *b);
bool definitions_are_equal(const PsDefinition *a, const PsDefinition *b);

/* "float32 [784, 128]" or "table of width 32", which may end with " in bfloat16". */
char *definition_describe(const PsDefinition *definition);
/* Likewise, and then its optimizer and its policies: "table of width 8 with sgd(lr=1), max_rows=10". */
char *definition_describe_whole(const PsDefinition *definition);
/* "admit_after=2, max_rows=10": those of its policies that `other` does not share. */
char *definition_describe_policies(const PsDefinition *definition, const PsDefinition *other);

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

/* The numbers of the shard's blocks, as uint32_t and rising. */
GArray *definition_list_blocks(const PsDefinition *definition, PsShard shard);

/* Which of so many shards has the row or the block with this key. */
static inline uint32_t definition_place_key(const PsDefinition *definition, int64_t key, uint32_t n_shards)
{
    return definition->width ? placement_of_row(key, n_shards)
                             : placement_of_block(hash_name(definition->name), (uint32_t)key, n_shards);
}

/* Fails unless the variable is a table if `rows`, and dense if not. */
PsStatus definition_check_kind(const PsDefinition *definition, bool rows, PsError *error);
