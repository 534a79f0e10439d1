/* One connection's frames of answers that wait for the standby, in order. Each leaves once the standby has
 * the cut that covers all that its operations did and saw. It lies in the exchange. */
#pragma once

#include "server/base/items.h"

typedef struct {
    PsReplication *replication;
    PsCharge charge;
    GQueue frames;
    PsWaiter waiter; /* the owner fills in `wake` and `object` */
} PsHeldFrames;

void held_frames_init(PsHeldFrames *held, PsReplication *replication, PsBudget *budget, PsWaiter waiter);
void held_frames_clear(PsHeldFrames *held);

/* Takes a frame that has just been made. `*sizep` stays if the frame may leave at once, and else becomes 0. A
 * frame that `is_stamped` ends with an OP_STAMP, which gets its number as the frame leaves. The gate is held.
 */
PsStatus held_frames_add(PsHeldFrames *held, PsItems *items, uint8_t *frame, size_t *sizep, bool is_stamped,
                         PsError *error);
/* Copies the first to `out` if it may leave. Otherwise it is PS_PENDING, also if there is none. */
PsStatus held_frames_take(PsHeldFrames *held, uint8_t *out, size_t *sizep, PsError *error);
/* Whether the connection is to make no more for now. */
bool held_frames_are_full(const PsHeldFrames *held);
