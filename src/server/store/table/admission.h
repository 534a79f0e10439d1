/* Counts how often ids without a row were seen, in bounded memory. An id's hash picks a bucket of one cache
 * line, which keeps a 24-bit fingerprint and a count for the 16 ids that it saw last. So an id may be
 * forgotten, but is taken for another only about once in a million times. A bucket belongs to one stripe of
 * the table, whose lock guards it. */
#pragma once

#include "server/base/budget.h"

typedef struct {
    uint32_t (*buckets)[16];
    size_t n_buckets; /* of each stripe */
} PsAdmission;

/* Clear it also after a failure. All zeros may be cleared too. */
PsStatus admission_init(PsAdmission *admission, size_t size, PsCharge *charge, PsError *error);
void admission_clear(PsAdmission *admission);

/* Counts one more. Returns whether that makes `wanted`, which is at most 255, and then forgets the id. */
bool admission_add(PsAdmission *admission, unsigned stripe, uint64_t hash, unsigned wanted);
