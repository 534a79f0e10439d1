/* What a shard knows of one job's checkpoints without looking at the disk: their list as of the last task,
 * and which of them the next may build on. Its checkpointer owns it. It has a lock of its own, so any thread
 * may call anything. */
#pragma once

#include "server/base/budget.h"
#include "server/checkpoint/format/checkpoint_dir.h"
#include "server/store/epoch.h"

/* Where and how a server keeps checkpoints. It does not change. */
typedef struct {
    const char *directory; /* NULL if it keeps none */
    unsigned n_kept;
    unsigned full_every;
} PsCheckpointSettings;

typedef struct {
    uint64_t id, parent, bytes;
    uint64_t checksum; /* of its manifest; 0 if that cannot be read */
    int64_t step, time;
    PsCheckpointState state;
    bool abandoned, readable, adopted;
    char name[MAX_NAME + 1];
} PsCheckpointInfo;

/* A checkpoint that the next may build on. */
typedef struct {
    uint64_t id; /* 0 if there is none */
    PsEpoch epoch;
    unsigned length; /* of its chain */
} PsBase;

typedef struct PsCheckpointIndex PsCheckpointIndex;

PsCheckpointIndex *index_new(PsBudget *budget);
void index_free(PsCheckpointIndex *index);

/* ---- The list ---- */

/* Makes the list that of the directory. */
void index_update(PsCheckpointIndex *index, const PsCheckpointDir *dir);
/* A copy, of PsCheckpointInfo, the newest first. */
GArray *index_list(PsCheckpointIndex *index);
/* The highest id that was ever seen or begun. */
uint64_t index_last_id(PsCheckpointIndex *index);
/* Notes how loading or verifying it went, so that trainers do not choose a damaged one to roll back to. */
void index_note_reading(PsCheckpointIndex *index, uint64_t id, PsStatus status);
/* The job has started from this save, though it is not committed. */
void index_note_adopted(PsCheckpointIndex *index, uint64_t id);

/* ---- Chains ---- */

PsBase index_base(PsCheckpointIndex *index);
/* With all zeros, the next checkpoint will be a full one. */
void index_set_base(PsCheckpointIndex *index, PsBase base);
/* The job is emptied, so nothing that was saved so far can become a base. */
void index_forget_chain(PsCheckpointIndex *index);
/* The checkpoint with this id has been begun. `saved` becomes the base once it is committed. */
void index_note_begun(PsCheckpointIndex *index, uint64_t id, PsBase saved);
void index_note_committed(PsCheckpointIndex *index, uint64_t id);

/* As ps.v1.CheckpointReply.rewritings. */
uint64_t index_n_rewritings(PsCheckpointIndex *index);
void index_count_rewriting(PsCheckpointIndex *index);

/* ---- Failures ---- */

/* Of saves and commits. */
uint64_t index_n_failures(PsCheckpointIndex *index);
void index_count_failure(PsCheckpointIndex *index);
/* The job has been dropped, and the next of its name is another. */
void index_forget_failures(PsCheckpointIndex *index);

/* A restore has emptied the job and could not load it. Only a new start can mend that. */
void index_note_broken(PsCheckpointIndex *index, const PsError *cause);
/* Fails with that cause. */
PsStatus index_check_sound(PsCheckpointIndex *index, PsError *error);
