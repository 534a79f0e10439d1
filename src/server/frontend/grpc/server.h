/* The gRPC server: its port, its completion queue and the threads that serve it. An operation is applied
 * on the thread that received it. The main thread starts, ticks and stops it. */
#pragma once

#include "server/frontend/grpc/tls.h"
#include "server/frontend/service.h"

typedef struct PsServer PsServer;

typedef struct {
    const char *address; /* as for listener_claim() */
    PsTls *tls;
    size_t max_message;
    size_t memory; /* that gRPC and the unsent frames may hold, for all connections */
} PsServerOptions;

PsStatus server_start(PsService *service, const PsServerOptions *options, PsServer **serverp, PsError *error);
/* Where it listens, with the port that was picked. */
const char *server_address(const PsServer *server);
/* Call it every TICK. */
void server_tick(PsServer *server);
/* Whether some answer has not left yet. */
bool server_is_sending(void);
/* Ends every call, and frees the server. */
void server_stop(PsServer *server);
