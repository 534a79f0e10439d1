/* Carries an exchange over tcp. */
#pragma once

#include "server/frontend/listener.h"
#include "server/frontend/poller.h"
#include "server/frontend/service.h"

/* Takes over a non-blocking socket. Returns NULL if TLS cannot start. */
PsConnection *tcp_connection_new(PsService *service, int socket);

/* Listens on that port of the listener's addresses, or with 0 on a free one, and makes the handshake offer
 * it. Call it before there is any client. */
PsStatus tcp_connection_listen(PsService *service, PsPoller *poller, const PsListener *listener, int port,
                               PsError *error);

/* Whether some answer waits for room in a socket. */
bool tcp_connection_any_is_sending(void);
