#include "server/store/table/admission.h"

#include "server/store/table/slabs.h"

#define LAST 15

static size_t size_of(const PsAdmission *admission)
{
    return admission->n_buckets * N_STRIPES * sizeof *admission->buckets;
}

PsStatus admission_init(PsAdmission *admission, size_t size, PsCharge *charge, PsError *error)
{
    *admission = (PsAdmission){.n_buckets = MAX(size / N_STRIPES / sizeof *admission->buckets, 1)};
    TRY(charge_add(charge, size_of(admission), error));
    admission->buckets = pages_new(size_of(admission));
    return admission->buckets ? PS_OK : error_no_memory(error, size);
}

void admission_clear(PsAdmission *admission)
{
    pages_free(g_steal_pointer(&admission->buckets), size_of(admission));
}

/* An entry is the fingerprint, then 8 bits of count. The latest comes first, and the empty ones, 0, last. */
bool admission_add(PsAdmission *admission, unsigned stripe, uint64_t hash, unsigned wanted)
{
    uint32_t *bucket =
        admission->buckets[stripe * admission->n_buckets + ((hash >> 32) * admission->n_buckets >> 32)];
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
