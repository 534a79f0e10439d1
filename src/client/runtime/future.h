/* The outcome of a call for which somebody asked for a future or a callback. A future belongs to one call of
 * the schedule, or to work that takes several, such as a post or a checkpoint. The work holds one reference
 * and the user may hold another. The client's lock guards a future until it is done; after that it does not
 * change, and may outlive the client. */
#pragma once

#include "client/runtime/runtime.h"

struct PsFuture {
    atomic_uint n_refs;
    atomic_bool done;   /* it has its outcome, and its callback has returned */
    PsRuntime *runtime; /* valid until it is done */

    /* What future_cancel() ends, until there is an outcome. Work that cannot be cancelled sets neither. */
    PsCall *call;
    void (*cancel)(void *object);
    void *object;

    PsStatus status;
    char *message;
    bool was_released; /* its call had its turn before it ended */
    bool counted;      /* by ps_wait() */
    PsCallback callback;
    void *userdata;
    PsWorkItem work; /* runs the callback */
};

/* The work counts as unfinished from the first of these until its callback has returned after the second.
 * Both expect the client's lock to be held. future_begin() also stores the future where the options ask.
 * `error` is NULL on success. */
PsFuture *future_begin(PsRuntime *runtime, const PsCallOptions *options);
void future_end(PsFuture *future, const PsError *error);

/* The rest are called without the lock. This one is as ps_future_wait(), with a deadline. */
PsStatus future_wait(PsFuture *future, PsTime deadline, PsError *error);
void future_cancel(PsFuture *future);
void future_unref(PsFuture *future);
