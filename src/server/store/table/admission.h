/* Counts how often ids without a row were seen, in bounded memory. An id's hash picks a bucket of one cache
 * line, which keeps a fingerprint and a count for the 16 ids that it saw last. So an id may be forgotten, but
 * is taken for another only about once in a million times. Its table owns it, and any thread may use it.
 *
 * The buckets are divided into *shares*, each with a lock of its own. A snapshot saves the counts as they
 * were at its instant: whoever first comes to a share after that, writer or snapshot, makes a copy of it. */
#pragma once

#include "common/wire/admission_count.h"
#include "server/store/copy_on_write.h"

typedef struct PsAdmission PsAdmission;

PsStatus admission_new(const PsDefinition *definition, PsBudget *budget, PsAdmission **admissionp,
                       PsError *error);
void admission_free(PsAdmission *admission);

/* Counts the id once more. Returns whether its count has reached the `admit_after` of the tracker's table,
 * and then forgets the id. */
bool admission_add(PsAdmission *admission, const PsTracker *tracker, int64_t id);
/* No snapshot may have the table meanwhile. */
void admission_forget(PsAdmission *admission, int64_t id);
/* Adds counts that a checkpoint has, the oldest first. */
PsStatus admission_load(PsAdmission *admission, const PsTracker *tracker, const PsBatch *batch,
                        PsError *error);

/* ---- For the snapshot that the tracker belongs to ---- */

/* Returns the number of counts that the snapshot has. */
uint64_t admission_freeze(PsAdmission *admission, const PsTracker *tracker);
/* Fills the batch, which has room for 16 keys at least, with the next of those counts. Begin at position 0.
 * The batch stays empty at the end. */
void admission_take(PsAdmission *admission, uint32_t *positionp, PsBatch *batch);
/* Frees the copies. It comes after admission_freeze(), or after the tracker has stopped. */
void admission_release(PsAdmission *admission);
