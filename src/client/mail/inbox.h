/* The parcels that come to a client. The mail owns it.
 *
 * A take of a tensor is the user's. For each of the client's own boxes the inbox keeps one take going, while
 * somebody wants what is in it and what came before has nearly been dealt with. So they arrive in order, a
 * receive that times out loses nothing, and a slow recipient fills its box and not its own memory. */
#pragma once

#include "client/mail/parcel.h"
#include "client/mail/task.h"

#define INBOX_BACKLOG (256 * KIB)

typedef struct {
    bool taking[N_PARCEL_KINDS];
    PsTime rests_until; /* after a take has failed */
    size_t n_streaming; /* takes whose blocks are arriving */
    GQueue messages;    /* that nobody has been given yet */
    size_t backlog;     /* their bytes */
    GQueue receives;
} PsInbox;

/* Begins the takes that are wanted. Returns when it next needs to. */
PsTime inbox_advance(PsMail *mail, PsTime now);
/* The oldest message, or NULL. */
PsArrival *inbox_shift(PsInbox *inbox);
void inbox_empty(PsInbox *inbox);

static inline size_t arrival_weight(const PsArrival *arrival)
{
    return sizeof *arrival + arrival->envelope.size;
}
