#include "common/wire/placement.h"

#include <xxhash.h>

uint64_t hash_name(const char *name)
{
    return XXH64(name, strlen(name), 0);
}

/* Jump consistent hash (Lamping and Veach, 2014): the key hops to ever higher shards until it would leave
 * the cluster, so one more shard takes keys from the others and moves nothing else. */
static uint32_t jump(uint64_t key, uint32_t n_shards)
{
    uint32_t shard = 0;
    while (shard + 1 < n_shards) {
        key = key * UINT64_C(2862933555777941757) + 1;
        double next = (shard + 1) * (0x1p31 / (double)((key >> 33) + 1));
        if (next >= n_shards)
            break;
        shard = (uint32_t)next;
    }
    return shard;
}

uint32_t placement_of_block(uint64_t name_hash, uint32_t block, uint32_t n_shards)
{
    return jump(hash_mix(name_hash + block * GOLDEN_GAMMA), n_shards);
}

uint32_t placement_of_row(int64_t id, uint32_t n_shards)
{
    return jump(hash_mix((uint64_t)id), n_shards);
}
