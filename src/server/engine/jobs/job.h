/* A named model: its variables, its step and its current run. The engine owns it, and never frees it before
 * itself. `lock` guards everything but the counters, and the functions here expect it to be held. Values have
 * their own locks, so the data path takes this one only once in a step. */
#pragma once

#include "server/checkpoint/keeping.h"
#include "server/engine/jobs/catalog.h"
#include "server/engine/steps/claims.h"
#include "server/engine/steps/run.h"

/* The identity of a job that was made on a later shard without shard 0's word. It takes the first that it is
 * shown. Real identities are odd. */
#define IDENTITY_UNCLAIMED 2

/* Somebody whose operation is pending. `wake` runs on any thread with the job locked, so it only schedules.
 */
typedef struct PsWaiter {
    void (*wake)(void *object);
    void *object;
    bool ticks; /* wake it also when time passes */
    GList node;
    bool listed;
    uint32_t rank;
} PsWaiter;

#define FIRST_GENERATION 1

typedef struct {
    pthread_mutex_t lock;
    char *name;
    const _Atomic PsTime *now;
    PsTime (*stopwatch)(void); /* the engine's */
    uint64_t identity;         /* 0 while the job does not exist */
    bool opened;               /* by a client that spreads the identity, since it was loaded or made */
    const PsStorage *storage;
    PsStore store;
    PsKeeping keeping;
    GQueue attached; /* the clients' presences */
    PsCatalog catalog;
    GArray *configured; /* of PsDefinition: what the config file declares */
    PsClaims claims;
    GHashTable *states; /* rank to GBytes: the trainers' own */

    _Atomic int64_t step; /* tables read it without the lock */
    bool applying;        /* the next step is closed, and a thread is applying it without the lock */
    int64_t applying_step;
    bool altering; /* a variable is changing its part, so no step is applied */
    PsRun *run;
    uint64_t last_run;
    uint64_t generation; /* rises when a run begins or ends, and when the job is emptied */
    bool was_sync;       /* the mode of the last run */
    bool lacks_step;     /* the last run failed because a step could not be applied */
    uint64_t n_skipped;  /* the steps that the values lack, wholly or in part; it is saved with them */
    PsError last_failure;
    PsTime given_up_at; /* its trainers are no longer expected back then; 0 if they completed */
    GArray *retired;    /* the ranks that had completed when the last run ended, or were never counted on */

    GQueue waiters;
    uint64_t n_changes;
    bool waits_on_time;

    atomic_uint_fast64_t n_dropped, n_refused, n_overflows;
    atomic_uint_fast64_t n_filled; /* writes by declarers and by restores from a backup */
} PsJob;

/* Logs "job 'NAME': ...", with the name as a field of its own. `level` is INFO or WARNING. */
#define JOB_LOG(level, job, format, ...)                                                                   \
    g_log_structured(NULL, G_LOG_LEVEL_##level, "CODE_FILE", __FILE__, "CODE_LINE", G_STRINGIFY(__LINE__), \
                     "PSD_JOB", (job)->name, "MESSAGE", "job '%s': " format, (job)->name, __VA_ARGS__)

PsJob *job_new(const char *name, PsShard shard, PsBudget *budget, const PsStorage *storage,
               const _Atomic PsTime *now);
void job_free(PsJob *job);

static inline bool job_is_trained(const PsJob *job)
{
    return job->catalog.n_visible > 0 || job->step > 0;
}

/* The job takes up `step` if that is higher than its own. */
void job_begin_run(PsJob *job, uint64_t number, const PsRules *rules, int64_t step, PsRunOrigin origin);
/* Lets go of the lock until no thread is applying a step. */
void job_await_applied(PsJob *job);

/* Ejects every client with PS_RESTARTED and these words, and frees all that the job has. It is then
 * incomplete, and `loader` is to fill it. This one is called with the job unlocked, while no snapshot can be
 * taken. */
void job_empty(PsJob *job, const void *loader, const char *notice);
/* Makes an emptied job what it is at a start without checkpoints. */
PsStatus job_start_over(PsJob *job, PsError *error);
void job_commit_state(PsJob *job, uint32_t rank, GBytes *state);
/* Counts elements that were left unchanged, and logs the first ones. Needs no lock. */
void job_count_overflows(PsJob *job, size_t n_overflows);

/* Draws the consequences of any change: applies steps that are complete, passes barriers, ends the run and
 * wakes the waiters. It lets go of the lock while it applies a step, so the run may be gone afterwards. */
void job_settle(PsJob *job);
void job_wake_all(PsJob *job);
/* `ranks` is as from mailbox_due(). */
void job_wake_ranks(PsJob *job, uint64_t ranks);
/* Brings the trainers' times of waiting up to date. */
void job_time_waits(PsJob *job);
void job_tick(PsJob *job);
/* Frees some of the rows that have expired, and evicts those that an import or a restore has left over a
 * limit. This one is called with the job unlocked. */
void job_tidy(PsJob *job);
