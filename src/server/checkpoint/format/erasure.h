/* Erasing ids from all that a job has on a disk. It goes on after a failure, and gathers what it has missed.
 * It blocks on the disk, and only the owner of the directories may call it. */
#pragma once

#include "server/checkpoint/format/checkpoint_dir.h"
#include "server/checkpoint/format/rewriting.h"

typedef struct {
    bool has_table;
    uint64_t n_rewritten; /* parts */
    GPtrArray *missed;    /* a message for each place that may still have the ids */
    PsStatus status;      /* of the first of those */
} PsErasureReport;

static inline PsErasureReport erasure_report_new(void)
{
    return (PsErasureReport){.missed = g_ptr_array_new_with_free_func(g_free)};
}

static inline void erasure_report_clear(PsErasureReport *report)
{
    g_ptr_array_unref(report->missed);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsErasureReport, erasure_report_clear)

void erasure_note_missed(PsErasureReport *report, const PsError *cause);

/* Erases the ids from one shard's directory of checkpoints, and from what a dropped job has left beside it.
 */
void erasure_run(const PsErasure *erasure, const char *shard_directory, PsErasureReport *report);

/* Notes as missed whatever lies in a job's directory, except the shards' directories for which `is_erased`
 * holds. */
void erasure_check_rest(const char *job_directory, bool (*is_erased)(PsShard shard, const void *object),
                        const void *object, PsErasureReport *report);

/* Fails if anything was missed. The message names as many places as fit, and refers to `all` for the rest. */
PsStatus erasure_check(const PsErasureReport *report, const char *all, PsError *error);
