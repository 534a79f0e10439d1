/* Counts how often ids without a row were seen, in bounded memory. An id's hash picks a bucket of one cache
 * line, which keeps a 24-bit fingerprint and a count for the 16 ids that it saw last. So an id may be
 * forgotten, but is taken for another only about once in a million times. A bucket belongs to one stripe of
 * the table, whose lock guards it. */
#pragma once

#include "server/store/budget.h"

typedef struct {
    uint32_t (*buckets)[16];
    size_t n_buckets; /* of each stripe */
} PsSightings;

/* Clear it also after a failure. All zeros may be cleared too. */
PsStatus sightings_init(PsSightings *sightings, size_t size, PsCharge *charge, PsError *error);
void sightings_clear(PsSightings *sightings);

/* Counts one more. Returns whether that makes `wanted`, which is at most 255, and then forgets the id. */
bool sightings_add(PsSightings *sightings, unsigned stripe, uint64_t hash, unsigned wanted);
