/* Two trainers in this process, "left" and "right", which have handlers and count what those get. A failure
 * ends the test. */
#pragma once

#include "faults/trainer.h"

#define LARGE_PARCEL ((size_t)600000) /* bytes, which travel in three blocks */

typedef struct {
    PsClient *client;
    atomic_int n_messages, n_calls; /* that its handlers got; "echo" answers with its arguments */
    atomic_int n_wrong;             /* of those, with other bytes than were sent */
} PsSide;

/* The options are those of rank 0 or 1. */
void side_connect(PsSide *side, PsOptions options);
/* Both join, which takes a thread. */
void pair_join(PsSide *pair);
/* Both complete and close. */
void pair_finish(PsSide *pair);

/* Its bytes follow from its type, and last. `size` is at most LARGE_PARCEL. */
PsParcel parcel_of(int type, size_t size);
bool parcel_is_intact(const PsParcel *parcel);

/* Uses every operation of the mailbox, from left to right, and checks what comes of it. The step must be new
 * to the run. */
void pair_exercise(PsSide *pair, int64_t step);

/* Options for a call that only its future follows. */
PsCallOptions followed_by(PsFuture **futurep);
