/* Carries an exchange over a ring: for a client on this host, which connects to the abstract Unix socket that
 * the handshake names, or for one of the mpi module. */
#pragma once

#include "common/wire/ring.h"
#include "server/frontend/frames/exchange.h"
#include "server/frontend/poller.h"
#include "server/frontend/service.h"

typedef struct {
    PsConnection base;
    PsService *service;
    PsRing ring;    /* with no memory until the client has shown its secret */
    size_t charged; /* to the budget for rings */
    PsMappings mappings;
    PsExchange *exchange;
    struct iovec frame; /* the one that is being served, if any */
} PsRingConnection;

/* Takes over the ring. If that has its memory already, it needs no secret. */
PsRingConnection *ring_connection_new(PsService *service, PsRing *ring);

/* Makes the handshake offer shared memory. Call it before there is any client. */
PsStatus ring_connection_listen(PsService *service, PsPoller *poller, PsError *error);
