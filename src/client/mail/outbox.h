/* The parcels that a client sends: messages, calls, answers and tensors. The mail owns it.
 *
 * Each stands in a *line*, that of the box it is for, and a line leaves in order. Only so much of a line may
 * be unanswered, which is the mailbox's credit. So a full box slows its own line, and nothing else. */
#pragma once

#include "client/mail/parcel.h"
#include "client/mail/task.h"

typedef struct {
    GQueue unaddressed; /* the posts for peers that the roster has not heard of */
    bool asks_roster;
    GHashTable *lines;
    GHashTable *calls; /* by ticket, until they are answered */
    size_t n_forsaken; /* calls that have ended, and whose answers may still have to be cleared away */
} PsOutbox;

void outbox_init(PsOutbox *outbox);
/* After all errands. */
void outbox_clear(PsOutbox *outbox);

typedef struct {
    PsParcelKind kind;
    const char *key; /* a tensor's, a call's handler, or "" */
    int64_t step;    /* these two are for a tensor */
    uint32_t shard;
    uint32_t rank;       /* of the recipient, unless it has a name */
    const char *name;    /* from the roster, or NULL */
    PsParcel **resultsp; /* of a call, or NULL */
} PsAddress;

/* Takes over `what` and the body. */
PsErrand *outbox_new_post(const PsAddress *address, char *what, PsBody *body);

/* Answers a call with the body, which it takes over. Unless `status` is PS_OK, that is a text. */
void outbox_answer(PsMail *mail, const PsArrival *call, PsStatus status, PsBody *body);
void outbox_refuse(PsMail *mail, const PsArrival *call, PsStatus status, const char *reason);
/* Takes over an answer to one of its own calls. */
void outbox_take_answer(PsMail *mail, PsArrival *answer);
