/* What a job remembers of its last run and of where its values came from. Trainers compare this across the
 * shards to choose how the next run begins. It lies in its job, whose lock guards it, and only the functions
 * here change it. */
#pragma once

#include "server/engine/steps/run.h"

#define FIRST_GENERATION 1

/* Where the values came from. It is forgotten when a run begins. */
typedef struct {
    uint64_t checkpoint; /* named as in ps.v1.Attach.roll_back, or 0 */
    bool restarted;      /* they were loaded when the server started */
    bool rolled_back;    /* a trainer chose that checkpoint; the next run tells the other shards */
} PsSource;

typedef struct {
    uint64_t generation; /* rises with every change here, so that a client can tell that its look is stale */
    PsSource source;
    uint64_t last_run; /* its number */
    bool was_sync;
    PsError last_failure;
    PsTime given_up_at; /* the last run's trainers are expected back until then; 0 if they completed */
    GArray *retired;    /* the ranks that had completed when it ended, or were never counted on */
} PsHistory;

void history_init(PsHistory *history);
void history_clear(PsHistory *history);

/* Returns the run's serial. */
uint64_t history_begin_run(PsHistory *history, uint64_t number, const PsRules *rules);
void history_end_run(PsHistory *history, const PsRun *run, PsTime now);
/* Forgets where the values came from, and the last run's mode. */
void history_start_afresh(PsHistory *history);
/* The values are not as the last run left them, and are those of no checkpoint. */
void history_note_restart(PsHistory *history);
/* A restore has ended, well or not. */
void history_end_restore(PsHistory *history);
void history_set_source(PsHistory *history, PsSource source);
/* The retired ranks are apart, since they change only when a run ends. */
void image_history(PsImage *image, PsHistory *history, PsTime now);
void image_retired(PsImage *image, PsHistory *history);
/* The job has been dropped, and the next of its name is another. */
void history_forget_failure(PsHistory *history);
