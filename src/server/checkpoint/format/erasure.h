/* Erasing ids from all that a job has on a disk. It goes on after a failure, and gathers what it has missed.
 * It blocks on the disk, and only the owner of the directories may call it. */
#pragma once

#include "server/checkpoint/format/checkpoint_dir.h"
#include "server/checkpoint/format/rewriting.h"

/* Start from all zeros. */
typedef struct {
    bool has_table;
    uint64_t n_rewritten; /* parts */
    size_t n_missed;
    PsError missed; /* names as many as its message holds, and has the status of the first */
} PsErasureReport;

/* Erases the ids from one shard's directory of checkpoints, and from what a dropped job has left beside it.
 */
void erasure_run(const PsErasure *erasure, const char *shard_directory, PsErasureReport *report);

/* Notes as missed whatever lies in a job's directory, except the shards' directories for which `is_erased`
 * holds. */
void erasure_check_rest(const char *job_directory, bool (*is_erased)(PsShard shard, const void *object),
                        const void *object, PsErasureReport *report);

/* Fails if anything was missed. */
PsStatus erasure_check(const PsErasureReport *report, PsError *error);
