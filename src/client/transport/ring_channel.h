/* Frames through a ring: to a server on this host, or to the mpi module, which carries them on. */
#pragma once

#include "client/transport/socket_channel.h"

/* For an address that begins with SHM_PREFIX or MPI_PREFIX. There is a channel also after a failure. */
PsStatus ring_channel_dial(const char *address, PsSocketChannel **channelp, PsError *error);
