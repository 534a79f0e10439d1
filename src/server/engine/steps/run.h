/* One group of trainers: who belongs to it, how far each has come, and who waits for whom. A state machine
 * that is handed events and the time. Its job owns it and locks it. */
#pragma once

#include "common/wire/rules.h"
#include "server/engine/mail/mailbox.h"
#include "server/engine/steps/contribution.h"
#include "server/engine/steps/lease.h"

typedef enum {
    MEMBER_EXPECTED,
    MEMBER_ACTIVE,
    MEMBER_COMPLETED,
    MEMBER_LOST,
    MEMBER_VACANT, /* a rank that this run never counted on */
} PsMemberState;

/* Rounds of each series are numbered apart. */
typedef enum {
    SERIES_COLLECTIVE,
    SERIES_JOIN,
    N_SERIES,
} PsSeries;

/* As ps.v1.Pause. */
typedef struct {
    uint32_t drain;
    int64_t step, unanswered;
} PsPause;

typedef struct {
    PsMemberState state;
    int64_t step;                 /* it has nothing more for this step or earlier ones */
    int64_t barriers;             /* that it has reached */
    PsPresence *presence;         /* while it is active */
    PsContribution *contribution; /* to the open step */
    bool waits, is_waited_for;    /* since the run's `timed_at` */
    PsTime waited, waited_for;    /* until then */
    char name[PS_MAX_PEER_NAME + 1];
    int64_t version;          /* the run's, when its state last changed */
    int64_t rounds[N_SERIES]; /* that it has reached */
    bool cut_off;             /* it was awaited when the run failed */
    PsPause pause;
} PsMember;

static inline bool member_is_awaited(const PsMember *member)
{
    return member->state == MEMBER_EXPECTED || member->state == MEMBER_ACTIVE;
}

/* What a run's first trainer found and chose. */
typedef struct {
    uint64_t rolled_back; /* the checkpoint to begin from, or 0 */
    uint64_t starts;      /* these are as in ps.v1.Attach */
    bool continues, in_step;
    uint64_t loaded;
} PsRunOrigin;

typedef struct {
    uint64_t number;
    PsRules rules;
    PsTime began;
    int64_t first_step;
    PsRunOrigin origin;
    uint64_t serial;  /* on this shard; an elastic run that has emptied is made again under its number */
    int64_t barriers; /* that all have reached */
    PsError failure;  /* once this is set the run is over */
    uint32_t n_members;
    PsMember *members; /* by rank */
    bool is_timed;
    PsTime timed_at, timed; /* the last run_time_waits(), and how long after the first it was */

    int64_t version;          /* rises when a member comes or goes */
    bool is_watched;          /* somebody waits for that */
    int64_t rounds[N_SERIES]; /* that all have reached */
    bool has_departure;       /* since the last round of a join */
    GHashTable *collectives;  /* the rounds that somebody has yet to read */
    PsMailbox *mailbox;       /* NULL until it is needed */
} PsRun;

PsRun *run_new(uint64_t number, const PsRules *rules, int64_t first_step, PsTime now);
void run_free(PsRun *run);
/* Stops expecting those of the ranks that have not come. They may still join. */
void run_write_off(PsRun *run, const uint32_t *ranks, size_t n_ranks);

/* A trainer that asks to join, perhaps many times over. */
typedef struct {
    PsRules rules;
    int64_t rank; /* negative for any */
    PsTime since;
    PsPresence *presence;
    const char *name; /* "" for the default */
    bool follows;     /* shard 0 has admitted it */
} PsApplicant;

/* PS_PENDING means: ask again after the next change or tick. */
PsStatus run_admit(PsRun *run, const PsApplicant *applicant, int64_t job_step, PsTime now, uint32_t *rankp,
                   PsError *error);
void run_complete(PsRun *run, uint32_t rank);
/* Fails the run unless it is elastic. `why` finishes the sentence "rank N was lost: ...". */
void run_lose(PsRun *run, uint32_t rank, const char *why);
/* Ejects all who are active. */
void run_fail(PsRun *run, const PsError *failure);
/* Loses those who are overdue, and returns whether there were any. */
bool run_tick(PsRun *run, PsTime now);
/* Extends every lease. */
void run_excuse(PsRun *run, PsTime time);
bool run_is_over(const PsRun *run);
bool run_find_name(const PsRun *run, const char *name, uint32_t *rankp);
/* Fails with PS_PEER_GONE unless a trainer has this rank now. */
PsStatus run_check_present(const PsRun *run, uint32_t rank, PsError *error);

/* The step up to which a sync run may be applied now; `job_step` if none. A step that was complete when the
 * run failed still is, since other shards may have applied it. */
int64_t run_closable_step(const PsRun *run, int64_t job_step);
/* Takes the open step's contributions, in rank order. */
GPtrArray *run_take_contributions(PsRun *run);
/* The step that a reader with so many steps behind it waits for, or 0 if it need not wait. */
int64_t run_awaited_step(const PsRun *run, int64_t job_step, int64_t reader_step);
/* Raises run->barriers to what all have reached, and returns whether it rose. */
bool run_pass_barriers(PsRun *run);
/* A round's key in run->collectives. */
static inline void *round_key(PsSeries series, int64_t number)
{
    return GSIZE_TO_POINTER(number * N_SERIES + series);
}

/* As run_pass_barriers(), for run->rounds. */
bool run_pass_rounds(PsRun *run);

/* Adds the time since the last call to those who waited or were waited for, and notes who is now. Call it
 * after each change, and before reading the sums. A trainer waits while a barrier, or a read after its last
 * step, would. `now` may come from a finer clock than the other functions' times. */
void run_time_waits(PsRun *run, int64_t job_step, PsTime now);
/* The step of the trainer that is furthest ahead. */
int64_t run_leading_step(const PsRun *run);

/* These return arrays of ranks, as uint32_t. */
GArray *run_behind_step(const PsRun *run, int64_t step);
GArray *run_behind_barrier(const PsRun *run, int64_t barrier);
GArray *run_behind_round(const PsRun *run, PsSeries series, int64_t round);
GArray *run_expected(const PsRun *run);
GArray *run_gone(const PsRun *run);
GArray *run_retired(const PsRun *run); /* gone, but not lost */

/* Appends "waiting for ranks 1 and 2 to GOAL", and which of them have not connected. */
void run_describe_wait(const PsRun *run, const GArray *ranks, const char *goal, GString *text);
