/* Paddle's trainers as one run of the default job. Their barriers do not say who sent them, so this counts
 * them, and moves a session for each rank through the engine's step once all have come. The engine holds the
 * gradients and applies them.
 *
 * A run begins with the first call that takes part in it. The service owns the object, and any thread may
 * call it. */
#pragma once

#include "server/checkpoint/checkpoints.h"
#include "server/engine/sessions/access.h"

typedef enum {
    PADDLE_OFF,
    PADDLE_2018,
    PADDLE_1X,
} PsPaddleEra;

typedef enum {
    TURN_SEND, /* gradients, ended by the batch barriers */
    TURN_GET,  /* reads, ended by the fetch barriers */
} PsPaddleTurn;

typedef struct {
    PsEngine *engine;
    PsCheckpoints *checkpoints;
    PsPaddleEra era;
    uint32_t n_trainers;
    size_t max_reply;

    pthread_mutex_t lock; /* guards the rest */
    GPtrArray *sessions;  /* by rank; empty between runs */
    uint64_t run;         /* counts from 1 */
    PsError ending;       /* why the previous run ended */
    bool sync;
    PsPaddleTurn turn;
    PsWaitQueue turn_waiters; /* by the turn that they wait for */
    uint32_t n_active;        /* trainers that have not completed */
    uint32_t n_barriers;      /* of this turn */
    GHashTable *numbers;      /* by which the sessions know the variables: by name, plus 1 */
    uint32_t n_numbers;
    PsItem item;      /* during a run; the names in `sent` are appended */
    GHashTable *sent; /* the names of this step's gradients */
} PsPaddle;

/* One call's place in the run. */
typedef struct {
    PsSession *observer; /* attached; the call makes its attempts in this session */
    uint64_t run;        /* 0 until the call has found its run */
    bool waits;
} PsPaddlePlace;

PsPaddle *paddle_new(PsCheckpoints *checkpoints, PsPaddleEra era, uint32_t n_trainers, size_t max_reply);
/* After all calls, and before the engine. */
void paddle_free(PsPaddle *paddle);

/* At a takeover, after takeover_begin(). Returns whether there is a run. */
bool paddle_load(PsPaddle *paddle, PsReplica *replica);

/* ---- These expect the lock to be held ---- */

/* PS_PENDING until `turn` has come. An async run has no turns, and never waits. */
PsStatus paddle_await_turn(PsPaddle *paddle, PsPaddlePlace *place, PsPaddleTurn turn, PsError *error);
/* Waits for `turn`, and counts one of the barriers that end it. */
PsStatus paddle_barrier(PsPaddle *paddle, PsPaddlePlace *place, PsPaddleTurn turn, PsError *error);
PsStatus paddle_complete(PsPaddle *paddle, PsPaddlePlace *place, PsError *error);

/* Fills in the variable and the step of an access by that rank's session. */
PsStatus paddle_open(PsPaddle *paddle, uint32_t rank, const char *name, PsAccess *access, PsPart **partp,
                     PsError *error);

/* The gradient with this name has come for this step. */
void paddle_note_sent(PsPaddle *paddle, const char *name);
/* Ends the run, since Paddle's trainers do not survive a failed call. `why` says what became of the one that
 * waited. Sets the error to how far the step had come. */
void paddle_give_up(PsPaddle *paddle, PsPaddlePlace *place, const char *why, PsError *error);
