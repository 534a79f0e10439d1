/* How often a table has seen an id that has no row yet, as 64 bits: the number of the id's *bucket* in the
 * upper 32, then a 24-bit fingerprint of the id, and then the count. These are pure functions, specified in
 * docs/checkpoint-format.md. Stored data depends on them. */
#pragma once

#include "common/wire/definition.h"

#define ADMISSION_BUCKET_SIZE 64 /* bytes of `admit_memory` */
#define ADMISSION_SHARES 32      /* the number of buckets is a multiple of this */
#define ADMISSION_COUNT_MASK 0xffu

typedef struct {
    uint64_t name_hash;
    uint32_t n_buckets;
} PsAdmissionHash;

static inline PsAdmissionHash admission_hash_of(const PsDefinition *definition)
{
    uint64_t in_share = definition->admit_memory / ADMISSION_BUCKET_SIZE / ADMISSION_SHARES;
    return (PsAdmissionHash){.name_hash = hash_name(definition->name),
                             .n_buckets = (uint32_t)CLAMP(in_share, 1, 1u << 26) * ADMISSION_SHARES};
}

/* The id's bucket and fingerprint, with a count of 0. */
static inline uint64_t admission_key_of_id(PsAdmissionHash hash, int64_t id)
{
    uint64_t bits = hash_mix(hash_mix((uint64_t)id) ^ hash.name_hash);
    return ((bits >> 32) * hash.n_buckets & ~(uint64_t)UINT32_MAX) | ((uint32_t)bits & ~ADMISSION_COUNT_MASK);
}

static inline uint64_t admission_key_of_count(uint64_t count)
{
    return count & ~(uint64_t)ADMISSION_COUNT_MASK;
}
