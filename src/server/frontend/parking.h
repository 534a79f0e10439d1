/* Whether a pending call may be *parked*: kept, with its payload, until it can go on. Every front end asks
 * here. Any thread.
 *
 * A call that waits for other clients may wait for ever, so it must fit the memory budget and --max-parked,
 * or it is refused. A call that waits only for the server, as for a checkpoint's copies to be written, is
 * never refused. Such calls have an allowance of their own, and when that is spent the front ends stop
 * reading. */
#pragma once

#include "server/engine/jobs/engine.h"

typedef struct {
    size_t size;        /* of its payload */
    size_t overhead;    /* what else the front end keeps for it */
    bool is_data;       /* otherwise a small payload needs no room in the budget */
    bool awaits_server; /* as in PsAttempt */
    bool can_be_reread; /* the front end could leave it unread for now */
} PsParkingRequest;

/* It lies in the parked call, and starts as zeros. */
typedef struct {
    PsCharge charge;
} PsParkingSpot;

/* PS_BUSY, without a message, tells the front end to leave the call unread until its waiter is woken. */
PsStatus parking_admit(PsEngine *engine, PsParkingRequest request, PsParkingSpot *spot, PsError *error);
/* For a parked call that is still pending, but perhaps on something else. It is never refused. */
void parking_reclassify(PsParkingSpot *spot, bool awaits_server);
/* Accepts a spot that was never taken. */
void parking_release(PsParkingSpot *spot);

static inline bool parking_is_taken(const PsParkingSpot *spot)
{
    return spot->charge.budget != NULL;
}

/* Whether the calls that wait for the server have spent their allowance. */
bool parking_is_full(const PsEngine *engine);
/* For a front end that cannot put a call back: PS_PENDING while parking_is_full(), so that it should not read
 * another write. */
PsStatus parking_await_room(PsEngine *engine, PsWaiter *waiter);

/* How many calls are parked in the whole process. */
uint64_t parking_count(void);
