/* The inside of a run, for the files that implement run.h. */
#pragma once

#include "server/engine/steps/histogram.h"
#include "server/engine/steps/run.h"

/* Adds up the time for which something has been true. */
typedef struct {
    bool is_on;
    PsTime since, total;
} PsTimer;

typedef struct {
    PsMember member;
    PsContribution *contribution; /* to the open step */
    PsTimer waits, is_waited_for;
} PsRank;

/* What decides, beside a member's own marks, whether it waits or is waited for. */
typedef struct {
    int64_t readable_step, passed_barrier;
    int64_t awaited_step, awaited_barrier; /* by the trainer that is furthest ahead */
} PsFrontier;

typedef struct {
    int64_t number;
    PsTime made_at;
    char *text;
} PsCachedPhrase;

enum {
    PHRASE_CONNECT = N_MARKS,
    PHRASE_END,
    N_PHRASES
};

struct PsRun {
    PsRunInfo info;
    PsClock *clock;
    PsCharge charge;
    PsError failure;
    PsItems *items;
    PsItem item; /* each member's image is the one after its rank */

    PsRank *ranks;
    uint32_t n_ranks, counts[N_MEMBER_STATES];
    uint32_t first_expected; /* no lower rank is expected */
    GHashTable *by_name;     /* the rank, plus 1 */
    int64_t version;
    PsWaitQueue version_waiters, connect_waiters, end_waiters;

    PsHistogram awaited[N_MARKS]; /* of the members that are expected or active */
    PsHistogram steps;            /* of all members */
    int64_t cut_off_step;         /* the lowest of those who were awaited when the run failed */
    uint32_t n_contributions;
    int64_t passed[N_MARKS];
    PsWaitQueue mark_waiters[N_MARKS];

    PsMailbox *mailbox; /* NULL until it is needed */
    PsRounds *rounds;

    PsTime timed_since;
    PsFrontier frontier;
    GArray *gone; /* NULL unless it is current */
    PsCachedPhrase phrases[N_PHRASES];
};

extern const PsItemOps run_item_ops;

static inline void run_touch_member(PsRun *run, uint32_t rank)
{
    item_touch(&run->item, rank + 1);
}

/* In run.c. Adds ranks in that state until there are `n_ranks`. */
void run_add_ranks(PsRun *run, uint32_t n_ranks, PsMemberState state, int64_t step);
/* These two keep the counts and the histograms true. */
void run_set_state(PsRun *run, uint32_t rank, PsMemberState state);
void run_set_mark(PsRun *run, uint32_t rank, PsMark mark, int64_t number);
/* After a member has come or gone. */
void run_raise_version(PsRun *run, uint32_t rank);

/* In run_waits.c, for after a member's state or marks have changed. */
void run_time_member(PsRun *run, uint32_t rank);
