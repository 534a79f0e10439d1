/* A cut on its way to the disk, with the rest of what a checkpoint has of that instant. A job has one
 * snapshot at a time. One thread at a time may use it. */
#pragma once

#include "server/changes/cut.h"
#include "server/checkpoint/format/manifest.h"

typedef struct {
    PsCut *cut;
    PsManifest *manifest;
    const atomic_bool *is_given_up; /* optional; any thread may set it, and the writing then fails soon */

    /* Private. */
    PsSavedVariable *variables; /* one for each part */
    GHashTable *optimizers;     /* the distinct settings among the parts */
    PsCharge charge;
} PsSnapshot;

/* The snapshot's instant is this call, which is brief. Takes over the parts, sorted by name, and the
 * manifest. With a `base_epoch` other than 0, the snapshot has only what changed after that epoch. */
PsSnapshot *snapshot_take(PsStore *store, GPtrArray *parts, PsManifest *manifest, PsEpoch base_epoch);
void snapshot_free(PsSnapshot *snapshot);

/* Writes the data file and the manifest into the manifest's directory. */
PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error);
