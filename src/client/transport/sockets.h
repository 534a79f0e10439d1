/* The transport for all channels that have a socket of their own to poll: rings and tcp. */
#pragma once

#include "client/core/transport.h"
#include "client/transport/credentials.h"

/* `certificates` is as for transport_grpc_new(). Returns NULL if the system refuses a file. */
PsTransport *transport_sockets_new(const PsCertificates *certificates);

bool transport_sockets_dials(const char *address);
