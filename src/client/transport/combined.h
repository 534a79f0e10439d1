/* gRPC and the sockets as one transport, which dials the addresses of both. */
#pragma once

#include "client/core/transport.h"
#include "client/transport/credentials.h"

/* `certificates` is as for transport_grpc_new(). Up to `n_threads` move large frames side by side. Returns
 * NULL if the system refuses a file or a thread. */
PsTransport *transport_combined_new(const PsCertificates *certificates, unsigned n_threads);
