#include "server/store/table/admission.h"

#define N_ENTRIES 16
#define LAST (N_ENTRIES - 1)

/* An entry is the lower half of an admission count. The latest comes first, and the empty ones, 0, last. */
typedef uint32_t PsBucket[N_ENTRIES];

G_STATIC_ASSERT(sizeof(PsBucket) == ADMISSION_BUCKET_SIZE);

typedef struct {
    _Alignas(64) pthread_mutex_t lock; /* guards all of the share, and its buckets */
    uint64_t n_entries;
    PsEpoch frozen_epoch; /* of the last snapshot that it was copied for */
    uint64_t n_frozen;    /* entries in that copy */
    PsBucket *frozen;     /* NULL if it had none, or they have been released */
} PsShare;

struct PsAdmission {
    PsAdmissionHash hash;
    uint32_t n_in_share; /* buckets */
    PsBucket *buckets;
    PsCharge charge, frozen_charge;
    PsShare shares[ADMISSION_SHARES];
};

static size_t share_size(const PsAdmission *admission)
{
    return admission->n_in_share * sizeof(PsBucket);
}

PsStatus admission_new(const PsDefinition *definition, PsBudget *budget, PsAdmission **admissionp,
                       PsError *error)
{
    PsAdmission *admission = g_aligned_alloc(1, sizeof *admission, _Alignof(PsAdmission));
    *admission = (PsAdmission){.hash = admission_hash_of(definition),
                               .charge = CHARGE(budget, MEMORY_MODEL),
                               .frozen_charge = CHARGE(budget, MEMORY_MANIFESTS)};
    admission->n_in_share = admission->hash.n_buckets / ADMISSION_SHARES;
    for (size_t i = 0; i < ADMISSION_SHARES; i++)
        pthread_mutex_init(&admission->shares[i].lock, NULL);
    size_t size = ADMISSION_SHARES * share_size(admission);
    PsStatus status = charge_add(&admission->charge, sizeof *admission + size, error);
    if (status == PS_OK && !(admission->buckets = pages_new(size)))
        status = error_no_memory(error, size);
    if (status == PS_OK)
        *admissionp = admission;
    else
        admission_free(admission);
    return status;
}

void admission_free(PsAdmission *admission)
{
    admission_release(admission);
    pages_free(admission->buckets, ADMISSION_SHARES * share_size(admission));
    charge_release(&admission->charge);
    g_aligned_free(admission);
}

static PsShare *share_of(PsAdmission *admission, uint64_t key)
{
    return &admission->shares[(uint32_t)(key >> 32) / admission->n_in_share];
}

/* Copies the share, which is locked, if a snapshot needs it and has no copy yet. Without memory for the copy
 * the snapshot goes without these counts, which only delays some admissions after a restore. */
static void freeze(PsAdmission *admission, PsShare *share, const PsTracker *tracker)
{
    PsEpoch epoch = tracker->saved_epoch;
    if (G_LIKELY(!epoch || epoch == share->frozen_epoch))
        return;
    share->frozen_epoch = epoch;
    share->frozen = share->n_entries ? pages_new(share_size(admission)) : NULL;
    share->n_frozen = share->frozen ? share->n_entries : 0;
    if (!share->frozen)
        return;
    charge_force(&admission->frozen_charge, share_size(admission));
    memcpy(share->frozen, admission->buckets + (share - admission->shares) * admission->n_in_share,
           share_size(admission));
}

/* ---- Counting, with the key's share locked ---- */

/* Removes the key's entry, and returns its count; 0 if it has none. */
static unsigned take_out(PsAdmission *admission, PsShare *share, uint64_t key)
{
    uint32_t *bucket = admission->buckets[key >> 32];
    for (size_t at = 0; at < N_ENTRIES && bucket[at]; at++) {
        if (admission_key_of_count(bucket[at]) != (uint32_t)key)
            continue;
        unsigned count = bucket[at] & ADMISSION_COUNT_MASK;
        memmove(bucket + at, bucket + at + 1, (LAST - at) * sizeof *bucket);
        bucket[LAST] = 0;
        share->n_entries--;
        return count;
    }
    return 0;
}

static void put_first(PsAdmission *admission, PsShare *share, uint64_t count)
{
    uint32_t *bucket = admission->buckets[count >> 32];
    share->n_entries += !bucket[LAST];
    memmove(bucket + 1, bucket, LAST * sizeof *bucket);
    bucket[0] = (uint32_t)count;
}

bool admission_add(PsAdmission *admission, const PsTracker *tracker, int64_t id)
{
    uint64_t key = admission_key_of_id(admission->hash, id);
    PsShare *share = share_of(admission, key);
    LOCK(&share->lock);
    freeze(admission, share, tracker);
    unsigned count = take_out(admission, share, key) + 1;
    if (count >= tracker->definition->admit_after)
        return true;
    put_first(admission, share, key | count);
    return false;
}

void admission_forget(PsAdmission *admission, int64_t id)
{
    uint64_t key = admission_key_of_id(admission->hash, id);
    PsShare *share = share_of(admission, key);
    LOCK(&share->lock);
    take_out(admission, share, key);
}

PsStatus admission_load(PsAdmission *admission, const PsTracker *tracker, const PsBatch *batch,
                        PsError *error)
{
    for (size_t i = 0; i < batch->n_keys; i++) {
        uint64_t count = (uint64_t)batch->keys[i];
        if (count >> 32 >= admission->hash.n_buckets || !(count & ADMISSION_COUNT_MASK))
            return error_set(error, PS_INVALID, "an admission count does not suit its admit_memory");
        PsShare *share = share_of(admission, count);
        LOCK(&share->lock);
        freeze(admission, share, tracker);
        take_out(admission, share, admission_key_of_count(count));
        put_first(admission, share, count);
    }
    return PS_OK;
}

/* ---- Saving ---- */

uint64_t admission_freeze(PsAdmission *admission, const PsTracker *tracker)
{
    uint64_t n_counts = 0;
    for (PsShare *share = admission->shares; share < admission->shares + ADMISSION_SHARES; share++) {
        LOCK(&share->lock);
        freeze(admission, share, tracker);
        n_counts += share->n_frozen;
    }
    return n_counts;
}

/* After admission_freeze() no writer touches the copies, so they need no lock. */
void admission_take(PsAdmission *admission, uint32_t *positionp, PsBatch *batch)
{
    for (batch->n_keys = 0;
         *positionp < admission->hash.n_buckets && batch->n_keys + N_ENTRIES <= batch->capacity;
         ++*positionp) {
        PsBucket *frozen = admission->shares[*positionp / admission->n_in_share].frozen;
        const uint32_t *bucket = frozen ? frozen[*positionp % admission->n_in_share] : NULL;
        for (size_t at = bucket && bucket[0] ? N_ENTRIES : 0; at-- > 0;)
            if (bucket[at])
                batch->keys[batch->n_keys++] = (int64_t)((uint64_t)*positionp << 32 | bucket[at]);
    }
}

void admission_release(PsAdmission *admission)
{
    for (PsShare *share = admission->shares; share < admission->shares + ADMISSION_SHARES; share++) {
        LOCK(&share->lock);
        pages_free(g_steal_pointer(&share->frozen), share_size(admission));
    }
    charge_release(&admission->frozen_charge);
}
