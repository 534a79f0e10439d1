/* Carries an exchange over a ring. The ring server owns it, and lets one thread at a time use it. */
#pragma once

#include "common/wire/ring.h"
#include "server/frontend/frames/exchange.h"
#include "server/frontend/ring_budget.h"

typedef struct {
    PsRing ring; /* with no memory until the client has shown its secret */
    PsClientTable *clients;
    PsRingBudget *budget;
    void (*wake)(void *object); /* as for exchange_new() */
    void *object;

    size_t charged; /* to the budget */
    PsExchange *exchange;
    struct iovec frame; /* the one that is being served, if any */
} PsRingConnection;

void connection_clear(PsRingConnection *connection);

/* Serves about one frame. Returns PS_PENDING if there is nothing to do, and a failure if it is over. */
PsStatus connection_advance(PsRingConnection *connection, PsError *error);
/* Whether there is something to do again, after PS_PENDING. */
bool connection_is_ready(const PsRingConnection *connection);
