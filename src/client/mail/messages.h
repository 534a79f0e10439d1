/* The messages that have arrived, until a ps_receive() or the user's message handler gets them. The mail owns
 * them, and the client's lock guards them. One work item at a time runs the handler, so it sees them in
 * order. */
#pragma once

#include "client/mail/parcel.h"
#include "client/mail/task.h"

typedef struct PsMessages PsMessages;

PsMessages *messages_new(PsTaskSet *tasks);
/* Call it after messages_drop_all(). */
void messages_free(PsMessages *messages);
void messages_drop_all(PsMessages *messages);

/* Whether a receive or a handler wants messages, and the backlog has room. */
bool messages_are_wanted(const PsMessages *messages);
/* Takes over the message. */
void messages_add(PsMessages *messages, PsArrival *message);
/* Starts the handler if it has messages to read. */
void messages_advance(PsMessages *messages);

/* `handler` may be NULL. */
void messages_set_handler(PsMessages *messages, PsMessageHandler handler, void *userdata);
/* The task of a ps_receive(). Needs no lock. */
PsMailTask *messages_new_receive(PsMessages *messages, PsParcel **parcelp);

/* Ends a receive or a take with the parcel or its failure. Takes over the parcel. */
void task_end_with_parcel(PsMailTask *task, PsArrival *arrival, PsParcel **parcelp);
