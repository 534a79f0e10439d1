/* What clients and shards agree on about parcels and rounds (docs/protocol.md). */
#pragma once

#include "common/base/text.h"
#include "common/wire/dtype.h"

#define SMALL_BODY (64 * KIB) /* up to this size, a body travels inside its ps.v1.Parcel */
#define BODY_BLOCK (256 * KIB)
#define MAX_BODY ((uint64_t)1 << 48)
#define MAX_MAIL_ID ((uint64_t)1 << 50)
#define MAX_REASON 512 /* bytes that are passed on of the reason for a refusal or an abort */

/* As ps.v1.Parcel.Kind. */
typedef enum {
    PARCEL_MESSAGE,
    PARCEL_CALL,
    PARCEL_ANSWER,
    PARCEL_TENSOR,
    N_PARCEL_KINDS,
} PsParcelKind;

static inline uint32_t body_n_blocks(size_t size)
{
    return (uint32_t)((size + BODY_BLOCK - 1) / BODY_BLOCK);
}

static inline size_t body_block_size(size_t size, uint32_t block)
{
    return MIN(BODY_BLOCK, size - block * BODY_BLOCK);
}

uint32_t placement_of_key(const char *key, uint32_t n_shards);

PsStatus peer_check_name(const char *name, PsError *error);
/* The name that the trainer was given, or the default for its rank if `given` is "". */
char *peer_name(uint32_t rank, const char *given);
/* "rank 2 ('evaluator')", or "rank 2" if its name is the default, "" or NULL. */
char *peer_describe(uint32_t rank, const char *name);

#define COLLECT_BROADCAST (PS_COMBINE_MAX + 1)

/* The arguments of a collective, on which all trainers must agree. */
typedef struct {
    uint32_t kind; /* a PsCombine, or COLLECT_BROADCAST */
    PsDtype dtype;
    uint64_t count;
    uint32_t root;
} PsTerms;

PsStatus terms_check(const PsTerms *terms, PsError *error);
/* "the sum of 3 float32". */
char *terms_describe(const PsTerms *terms);

static inline size_t terms_size(const PsTerms *terms)
{
    return terms->count * dtypes[terms->dtype].size;
}
