/* Which shard holds what: pure functions, specified in docs/protocol.md. Stored data depends on them. */
#pragma once

#include "common/base.h"

#define BLOCK_ELEMENTS ((size_t)65536)
#define MAX_SHARDS 4096

typedef struct {
    uint32_t index, count;
} PsShard;

#define GOLDEN_GAMMA UINT64_C(0x9e3779b97f4a7c15)

/* SplitMix64's finalizer: a bijection in which every bit affects every other. */
static inline uint64_t hash_mix(uint64_t x)
{
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

uint64_t hash_name(const char *name);
uint32_t placement_of_block(uint64_t name_hash, uint32_t block, uint32_t n_shards);
uint32_t placement_of_row(int64_t id, uint32_t n_shards);
