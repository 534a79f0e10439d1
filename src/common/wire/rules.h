/* What all trainers of a run agree on. A plain value. */
#pragma once

#include "common/base/text.h"

#define MAX_TRAINERS 4096
#define MAX_STEP ((int64_t)1 << 60) /* of a job; it leaves room to add */
#define MIN_LEASE (500 * MILLISECOND)
#define MAX_LEASE (86400 * SECOND)

/* What a job may be rolled back to, beside a checkpoint's id. */
#define CHECKPOINT_BEGINNING UINT64_MAX /* step 0, with no variables */
#define CHECKPOINT_STOP \
    (UINT64_C(1) << 62) /* plus a step: what each shard saved as it stopped at that step */

typedef enum {
    MODE_SYNC,
    MODE_STALE,
    MODE_ASYNC,
} PsMode;

typedef struct {
    uint32_t n_trainers;
    PsMode mode;
    uint32_t staleness;
    uint32_t quorum; /* 0 for all */
    bool elastic;
    PsTime lease;
    PsTime join_timeout;
} PsRules;

/* Reads "sync", "stale:S" or "async". */
PsStatus rules_parse_mode(PsRules *rules, const char *text, PsError *error);
PsShortText rules_mode_text(const PsRules *rules);

/* `rank` is negative if the server is to choose it. */
PsStatus rules_check(const PsRules *rules, int64_t rank, PsError *error);

PsStatus rules_check_step(double weight, size_t state_size, PsError *error);

/* Whether trainers with these rules can be in one run. Leases and join timeouts may differ. */
static inline bool rules_equal(const PsRules *a, const PsRules *b)
{
    return a->n_trainers == b->n_trainers && a->mode == b->mode && a->quorum == b->quorum &&
           a->elastic == b->elastic && (a->mode != MODE_STALE || a->staleness == b->staleness);
}

/* "3 trainers, sync, quorum 2, elastic". */
char *rules_describe(const PsRules *rules);
