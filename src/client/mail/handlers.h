/* The user's functions for messages and calls, and the requests that they have been given. The mail owns it,
 * and the client's pool runs them. */
#pragma once

#include "client/mail/parcel.h"
#include "client/mail/task.h"
#include "client/runtime/callback_threads.h"

typedef struct {
    PsMessageHandler on_message;
    void *message_userdata;
    PsChore message_chore;
    bool reads_messages; /* that chore is queued or runs */

    GHashTable *on_call; /* by name */
    bool listens;        /* for calls, also if there is no handler */
    PsTime patient_until;
    GQueue early;    /* the calls that wait for their handler until then */
    GQueue requests; /* until they are answered and their handler has returned */
    size_t backlog;  /* bytes of the calls whose handler has not begun */
    size_t n_served, n_deferred;
} PsHandlers;

void handlers_init(PsHandlers *handlers);
/* After the pool has stopped. */
void handlers_clear(PsHandlers *handlers);
/* The mail has closed. */
void handlers_empty(PsMail *mail);

/* Takes over the call. */
void handlers_take_call(PsMail *mail, PsArrival *call);
/* Gives the pool what it can run. Returns when it next needs to. */
PsTime handlers_advance(PsMail *mail, PsTime now);
