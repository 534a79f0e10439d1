/* The gRPC server: its port, its completion queue and the threads that serve it. An operation is applied
 * on the thread that received it. The main thread starts, ticks and stops it. */
#pragma once

#include "server/frontend/listener.h"
#include "server/frontend/service.h"

typedef struct PsServer PsServer;

/* The listener has been claimed, and outlives the server. */
PsStatus server_start(PsService *service, PsListener *listener, size_t max_message, PsServer **serverp,
                      PsError *error);
/* Where it listens, with the port that was picked. */
const char *server_address(const PsServer *server);
/* Call it every TICK. */
void server_tick(PsServer *server);
/* Whether some answer has not left yet. */
bool server_is_sending(void);
/* Ends every call, and frees the server. */
void server_stop(PsServer *server);
