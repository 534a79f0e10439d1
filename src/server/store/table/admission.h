/* Counts how often ids without a row were seen, in bounded memory. An id's hash picks a bucket of one cache
 * line, which keeps a 24-bit fingerprint and a count for the 16 ids that it saw last. So an id may be
 * forgotten, but is taken for another only about once in a million times. A bucket belongs to one stripe of
 * the table, whose lock guards it. */
#pragma once

#include "server/base/budget.h"

typedef struct {
    uint32_t (*buckets)[16];
    size_t n_buckets; /* for each stripe */
} PsAdmission;

/* Call admission_clear() also after a failure. It accepts a PsAdmission of all zeros too. */
PsStatus admission_init(PsAdmission *admission, size_t size, PsCharge *charge, PsError *error);
void admission_clear(PsAdmission *admission);

/* Counts the id once more. Returns whether its count has reached `wanted`, which is at most 255, and then
 * forgets the id. */
bool admission_add(PsAdmission *admission, unsigned stripe, uint64_t hash, unsigned wanted);
