/* A job's parts as they were at one instant, on their way to the disk while training goes on (see store.h).
 * A job has one at a time. One thread at a time may use it. */
#pragma once

#include "server/checkpoint/format/manifest.h"
#include "server/store/part.h"

typedef struct {
    PsStore *store;
    GPtrArray *parts;
    uint32_t epoch; /* that it ends */
    PsManifest *manifest;
} PsSnapshot;

/* The instant is now. Takes over the parts, sorted by name, and the manifest, to which it adds them. With a
 * `base_epoch` other than 0, it has only what changed after that one. */
PsSnapshot *snapshot_take(PsStore *store, GPtrArray *parts, PsManifest *manifest, uint32_t base_epoch);
void snapshot_free(PsSnapshot *snapshot);

/* Writes the data file and the manifest into the manifest's directory. */
PsStatus snapshot_write(PsSnapshot *snapshot, PsError *error);
