/* What a job knows of its checkpoints. It lies in the job, whose lock guards it; keeper.h has the rules. */
#pragma once

#include "server/checkpoint/format/checkpoint_dir.h"

/* Where and how a server keeps checkpoints. It does not change. */
typedef struct {
    const char *directory; /* NULL if it keeps none */
    unsigned n_kept;
    unsigned full_every;
    /* Optional: an owner that has no threads, such as a simulation, runs each of the job's tasks itself. */
    void (*defer)(void *job, void *(*run)(void *task), void *task);
} PsStorage;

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
    PHASE_ERASE,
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
    uint64_t loaded;

    bool commits;    /* a save, in the same task, so that no other checkpoint comes between */
    bool rolls_back; /* a restore that a trainer has chosen for the next run */
} PsCheckpointRequest;

typedef struct {
    uint64_t id, parent, bytes;
    int64_t step, time;
    PsCheckpointState state;
    bool abandoned, readable, adopted;
    char name[MAX_NAME + 1];
} PsCheckpointInfo;

/* A checkpoint that the next may build on. */
typedef struct {
    uint64_t id; /* 0 if there is none */
    uint32_t epoch;
    unsigned length; /* of its chain */
} PsBase;

typedef struct {
    uint64_t ticket;
    PsPhase phase;
    uint64_t id;
    int64_t step;
    PsError error;
} PsTaskOutcome;

typedef struct {
    GArray *listing; /* of PsCheckpointInfo, the newest first, as of the last task */
    GArray *damaged; /* the ids that have failed to load or to verify since the start */
    uint64_t last_id;
    PsBase base, saved; /* the latter becomes the former when it is committed */

    uint64_t ticket; /* of the checkpoint that holds the step, or of the task that runs */
    bool holds;
    int64_t hold_step; /* no later one is applied */
    PsTime hold_until;

    bool busy, joinable;
    bool restoring; /* the task that runs is a restore */
    bool discards;  /* it is a save that its client has given up */
    pthread_t thread;
    PsTaskOutcome outcomes[8]; /* of the last tasks */
    size_t n_outcomes;
    uint64_t n_failures; /* to save or to commit */

    uint64_t adopted; /* the save that it started from, though that is not committed */

    /* These three hold until a run begins. */
    uint64_t loaded;  /* what the job came from, named as in ps.v1.Attach.roll_back, or 0 */
    bool restarted;   /* the job was loaded when the server started */
    bool rolled_back; /* a trainer chose `loaded`, and the next run carries that choice to the other shards */

    PsError broken;     /* why a restore could not load what it had emptied the job for */
    bool incomplete;    /* it is not whole, so nobody may attach */
    const void *loader; /* who is making it whole */
} PsKeeping;

/* Keeps tasks out until `busy` is cleared, for work that is no task and has no ticket. */
static inline void keeping_occupy(PsKeeping *keeping)
{
    keeping->busy = true;
    keeping->ticket = 0;
}

/* Whether a checkpoint or a restore is under way. */
static inline bool keeping_is_taken(const PsKeeping *keeping)
{
    return keeping->busy || keeping->holds || keeping->loader;
}
