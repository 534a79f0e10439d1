/* A job's parts as they were at one instant, on their way to the disk while training goes on (see
 * store/copy_on_write.h). A job has one snapshot at a time. One thread at a time may use it. */
#pragma once

#include "server/checkpoint/format/manifest.h"
#include "server/store/part.h"

typedef struct {
    PsStore *store;
    GPtrArray *parts;
    uint32_t epoch; /* the last one whose writes it has */
    PsManifest *manifest;
    const atomic_bool *is_given_up; /* optional; any thread may set it, and the writing then fails soon */

    /* Private. */
    PsSavedVariable *variables; /* one for each part */
    GHashTable *optimizers;     /* the distinct settings among the parts */
    PsCharge charge;
} PsSnapshot;

/* The snapshot's instant is this call, which is brief. Takes over the parts, sorted by name, and the
 * manifest. With a `base_epoch` other than 0, the snapshot has only what changed after that epoch. */
PsSnapshot *snapshot_take(PsStore *store, GPtrArray *parts, PsManifest *manifest, uint32_t base_epoch);
void snapshot_free(PsSnapshot *snapshot);

/* Writes the data file and the manifest into the manifest's directory. */
PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error);
