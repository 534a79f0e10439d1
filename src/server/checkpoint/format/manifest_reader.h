/* Reads manifest.json in constant memory, and checks all that it says. In all of these functions a newer
 * format is PS_PROTOCOL, and damage is PS_CORRUPT. A reader is for one thread at a time. */
#pragma once

#include "server/checkpoint/format/manifest.h"

/* What the manifest in the directory of checkpoint `id` says of its part as a whole. The file is parsed only
 * if this process has not yet seen it as it now is (manifest_cache.h). */
PsStatus manifest_read(const char *directory, uint64_t id, PsManifest **manifestp, PsError *error);

typedef struct PsManifestReader PsManifestReader;

#define MANIFEST_READER_SIZE (128 * KIB) /* the most memory that a reader takes */

/* Goes through the variables of a manifest that manifest_read() gave, which must outlive the reader. Unless
 * `states` is NULL, the trainers' states have been added to it by the time that the reader reaches the end.
 */
PsStatus manifest_reader_open(const PsManifest *manifest, GHashTable *states, PsManifestReader **readerp,
                              PsError *error);
void manifest_reader_free(PsManifestReader *reader);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsManifestReader, manifest_reader_free)

/* Gives the next variable, which is valid until the next call, or NULL at the end. The file's checksum is
 * known to hold only at the end. Do not call it again after a failure. */
PsStatus manifest_reader_next(PsManifestReader *reader, const PsSavedVariable **variablep, PsError *error);
