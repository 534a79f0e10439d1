#include "server/store/sightings.h"

#include "server/store/slabs.h"

#define LAST 15

static size_t size_of(const PsSightings *sightings)
{
    return sightings->n_buckets * N_STRIPES * sizeof *sightings->buckets;
}

PsStatus sightings_init(PsSightings *sightings, size_t size, PsCharge *charge, PsError *error)
{
    *sightings = (PsSightings){.n_buckets = MAX(size / N_STRIPES / sizeof *sightings->buckets, 1)};
    TRY(charge_add(charge, size_of(sightings), error));
    sightings->buckets = pages_new(size_of(sightings));
    return sightings->buckets ? PS_OK : error_no_memory(error, size);
}

void sightings_clear(PsSightings *sightings)
{
    pages_free(g_steal_pointer(&sightings->buckets), size_of(sightings));
}

/* An entry is the fingerprint, then 8 bits of count. The latest comes first, and the empty ones, 0, last. */
bool sightings_add(PsSightings *sightings, unsigned stripe, uint64_t hash, unsigned wanted)
{
    uint32_t *bucket =
        sightings->buckets[stripe * sightings->n_buckets + ((hash >> 32) * sightings->n_buckets >> 32)];
    uint32_t fingerprint = (uint32_t)hash & ~0xffu;
    size_t at = 0;
    while (at < LAST && bucket[at] && (bucket[at] & ~0xffu) != fingerprint)
        at++;
    unsigned count = ((bucket[at] & ~0xffu) == fingerprint ? bucket[at] & 0xff : 0) + 1;
    if (count >= wanted) {
        memmove(bucket + at, bucket + at + 1, (LAST - at) * sizeof *bucket);
        bucket[LAST] = 0;
        return true;
    }
    memmove(bucket + 1, bucket, at * sizeof *bucket);
    bucket[0] = fingerprint | count;
    return false;
}
