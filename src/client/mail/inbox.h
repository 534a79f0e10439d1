/* The tasks that fetch parcels from the shards, called *takes*. The mail owns the inbox, and the client's
 * lock guards it.
 *
 * The user makes the takes of tensors. For each of the trainer's own boxes (messages, calls and answers), the
 * inbox keeps one take going while somebody wants those parcels and the earlier ones have nearly been dealt
 * with. So parcels arrive in order, a receive that times out loses nothing, and a slow recipient fills its
 * box on the shard and not its own memory. */
#pragma once

#include "client/mail/handlers.h"
#include "client/mail/messages.h"

typedef struct PsInbox PsInbox;

/* Messages go to `messages`, calls to `handlers`, and answers to `outbox`. */
PsInbox *inbox_new(PsTaskSet *tasks, PsRoster *roster, PsMessages *messages, PsHandlers *handlers,
                   PsOutbox *outbox);
/* Call it after all tasks have ended. */
void inbox_free(PsInbox *inbox);

/* Begins the takes that are wanted. Returns when to call it again. */
PsTime inbox_advance(PsInbox *inbox, PsTime now);
/* Whether the blocks of some parcel are still arriving. */
bool inbox_is_streaming(const PsInbox *inbox);

/* The task of a ps_take(). Needs no lock. */
PsMailTask *inbox_new_take(PsInbox *inbox, const char *key, int64_t step, PsParcel **parcelp);
