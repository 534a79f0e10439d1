/* The transport over rings in shared memory. It dials a server's offer of shm, and a shard in an MPI job. */
#pragma once

#include "client/core/transport.h"

/* Returns NULL if the system refuses a file descriptor. */
PsTransport *transport_rings_new(void);
/* Whether the address is one for this transport. */
bool transport_rings_dials(const char *address);
