/* The transport for all channels that have a socket of their own to poll: rings and tcp. */
#pragma once

#include "client/core/transport.h"
#include "client/transport/credentials.h"
#include "client/transport/workers.h"

/* `certificates` is as for transport_grpc_new(). `workers` may be NULL, and else outlive the transport.
 * Returns NULL if the system refuses a file. */
PsTransport *transport_sockets_new(const PsCertificates *certificates, PsWorkers *workers);

bool transport_sockets_dials(const char *address);
