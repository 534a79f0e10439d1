/* Rewrites one shard's part of one checkpoint without some ids of a table. It blocks on the disk, and only
 * the owner of the part's directory may call it.
 *
 * The new files are written beside the old ones, and one rename makes them count: from then on readers prefer
 * what lies in REWRITTEN_DIRECTORY. They then move into the places of the old files. So after a crash the
 * part is whole, with all those ids or with none. */
#pragma once

#include "common/base/id_map.h"
#include "server/checkpoint/format/data_reader.h"

#define DRAFT_DIRECTORY REWRITTEN_DIRECTORY ".partial"

typedef struct {
    const char *table;
    const PsIdMap *ids;
    PsBudget *budget; /* is charged for the buffers */
} PsErasure;

typedef struct {
    bool has_table;
    bool was_rewritten; /* it had a row, a removal or an admission count of one of the ids */
} PsRewritten;

/* First finishes a rewriting that was cut short. A part that is damaged stays as it is. */
PsStatus rewriting_run(const PsManifest *manifest, const PsErasure *erasure, PsRewritten *outcome,
                       PsError *error);
