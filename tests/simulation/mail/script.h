/* What the trainers of one schedule are to send each other, and what has become of it. It is drawn from the
 * seed, and it fails the world as soon as it is told of something that the library's promises rule out.
 *
 * It is made of *chains* of *hops*. A hop is a message, a call or a tensor, and whoever gets it begins the
 * next one. A handler answers only when the call that it has begun is over. */
#pragma once

#include "simulation/network.h"

#define MAX_RANKS 4
#define MAX_HOPS 128
#define MAX_ROUNDS 3
#define TIGHT_MEMORY (3 * MIB)

extern const char *const rank_names[MAX_RANKS];

typedef struct PsHop {
    int id;
    PsParcelKind kind;
    int from, to;
    size_t size, answer_size;
    bool leads;         /* its chain, so its sender's main thread begins it */
    bool last_minute;   /* just before that joins */
    bool refused;       /* by its handler */
    bool aborted;       /* its taker aborts its step */
    struct PsHop *next; /* NULL at the end of the chain */

    int64_t place; /* among all that have begun, from 1 */
    bool ended;    /* for its sender */
    PsStatus status;
    bool arrived, answered;
} PsHop;

/* How often something happened, to show that the schedules reach it. */
typedef enum {
    SEEN_MESSAGE,
    SEEN_CALL,
    SEEN_TENSOR,
    SEEN_LARGE,
    SEEN_WHILE_JOINING,
    SEEN_RETAKEN,
    SEEN_ROUND,
    SEEN_JOIN,
    SEEN_TIMEOUT,
    SEEN_CANCEL,
    SEEN_ABORT,
    SEEN_DEAD_CALLEE,
    SEEN_RUN_LOST,
    SEEN_FULL_BOX,
    SEEN_DROP,
    SEEN_DUPLICATE,
    SEEN_LATE_FRAME,
    N_SIGHTS,
} PsSight;

typedef struct {
    PsWorld *world;
    const PsPlan *plan;
    int n_ranks, n_hops, n_rounds;
    PsHop hops[MAX_HOPS];
    int victim, leaver; /* who is killed, and who completes without joining; or -1 */

    const PsProcess *processes[MAX_RANKS];
    bool leaving[MAX_RANKS], joining[MAX_RANKS];
    bool joined; /* ps_join() has returned somewhere */
    int64_t n_begun;
    int64_t last_place[MAX_RANKS][MAX_RANKS]; /* of the messages that have arrived, by sender and recipient */
    int64_t sums[MAX_ROUNDS];                 /* as first heard */
    uint64_t *seen;
} PsScript;

/* Also draws the plan. It counts in `seen`, which has N_SIGHTS elements. */
void script_draw(PsScript *script, PsWorld *world, PsPlan *plan, uint64_t *seen);

/* What a hop carries there, or with `back` as its answer. */
const uint8_t *hop_bytes(const PsHop *hop, bool back);
/* A rank's share in a sum. */
int64_t script_share(int round, int rank);
/* Whether that rank has been killed, or has begun to leave. */
bool script_is_gone(const PsScript *script, int rank);

void script_begin(PsScript *script, PsHop *hop);
void script_arrive(PsScript *script, PsHop *hop, int rank, const PsParcel *parcel);
void script_answer(PsScript *script, PsHop *hop);
void script_end(PsScript *script, PsHop *hop, PsStatus status, const PsParcel *results);
void script_sum(PsScript *script, int round, int64_t sum);
void script_join(PsScript *script, int rank);
/* Fails unless something in the schedule accounts for the status. `hop` may be NULL. */
void script_explain(PsScript *script, int rank, const PsHop *hop, PsStatus status, const char *message);
/* Whether a mailbox has reason to hold something at the end: the run has failed, a step was aborted, or a
 * tensor is untaken. */
bool script_has_leftovers(const PsScript *script);
