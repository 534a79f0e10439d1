/* The transport over gRPC. It dials HOST:PORT and unix:PATH. */
#pragma once

#include "client/core/transport.h"
#include "client/transport/credentials.h"

/* `certificates` may be NULL. If not, they outlive the transport, and each dial reads them afresh. */
PsTransport *transport_grpc_new(const PsCertificates *certificates);
