/* Sessions for callers that keep no connection. A trainer's seat lasts from call to call, under its job and
 * rank; an observer's is made for one call. Any thread may call the functions of PsSeats. */
#pragma once

#include "common/wire/message.h"
#include "server/engine/sessions/session.h"

typedef struct {
    pthread_mutex_t lock; /* guards the session and the numbers */
    PsSession *session;
    GHashTable *numbers; /* of the variables, by name, plus 1 */
    bool is_trainer, attached;
    PsRules rules;
    uint32_t rank;

    char *key;        /* NULL unless it is listed */
    unsigned n_users; /* these two are guarded by the lock of PsSeats */
} PsSeat;

typedef struct {
    PsEngine *engine;
    pthread_mutex_t lock;
    GHashTable *by_key;
} PsSeats;

PsSeats *seats_new(PsEngine *engine);
void seats_free(PsSeats *seats);
/* Forgets the trainers that have been away for too long. */
void seats_tick(PsSeats *seats);

/* `trainer` is NULL for an observer. */
PsStatus seats_take(PsSeats *seats, const char *job, const Ps__V1__Trainer *trainer, PsSeat **seatp,
                    PsError *error);
/* With `vacate`, the next call under this rank starts afresh. */
void seats_give(PsSeats *seats, PsSeat *seat, bool vacate);

/* These expect the seat to be locked. */
PsStatus seat_attach(PsSeat *seat, bool create, PsError *error);
PsStatus seat_open(PsSeat *seat, const char *name, uint32_t *numberp, PsPart **partp, PsError *error);
