/* Serves the clients that come through rings: those on this host, which connect to the abstract Unix socket
 * that the handshake names, and those of the mpi module. The main thread starts, ticks and stops it. */
#pragma once

#include "common/wire/ring.h"
#include "server/frontend/frames/client_table.h"
#include "server/frontend/ring_budget.h"

typedef struct PsRingServer PsRingServer;

/* Stop the server also after a failure. */
PsStatus ring_server_start(PsClientTable *clients, PsRingBudget *budget, unsigned n_threads,
                           PsRingServer **serverp, PsError *error);
/* Makes the handshake offer shared memory. Call it before there is any client. */
PsStatus ring_server_listen(PsRingServer *server, PsError *error);
/* Takes over a ring that has its memory and needs no secret. Any thread may call this function. */
void ring_server_adopt(void *server, PsRing *ring);
/* Frees the pages of idle rings, and drops clients whose secret is overdue. Call it a few times a second. */
void ring_server_tick(PsRingServer *server);
/* Closes every connection, and frees the server. */
void ring_server_stop(PsRingServer *server);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsRingServer, ring_server_stop)
