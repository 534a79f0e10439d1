/* What a client asks of a job's checkpoints. A plain value. */
#pragma once

#include "common/base/base.h"

/* As ps.v1.CheckpointRequest.Phase. */
typedef enum {
    PHASE_ALL,
    PHASE_PREPARE,
    PHASE_SAVE,
    PHASE_COMMIT,
    PHASE_ABORT,
    PHASE_LIST,
    PHASE_VERIFY,
    PHASE_RESTORE,
    PHASE_DROP,
    PHASE_DROP_JOB, /* PHASE_ERASE there */
    PHASE_HOLD,
    N_PHASES,
} PsPhase;

typedef struct {
    PsPhase phase;
    uint64_t ticket;
    const char *name; /* "" for none */
    /* As in ps.v1.CheckpointRequest, and afterwards as in ps.v1.CheckpointReply. */
    uint64_t id;
    int64_t step;
    uint64_t committed;
    bool discard, mixed;
    uint64_t loaded, n_rewritings;

    bool commits;    /* a save, in the same task, so that no other checkpoint comes between */
    bool rolls_back; /* a restore that a trainer has chosen for the next run */
} PsCheckpointRequest;
