/* A process's channels, and the loop that drives them. The module's thread makes the bridge and runs it; the
 * other functions are for any thread. It lasts as long as the process. */
#pragma once

#include "common/wire/mpi_module.h"
#include "mpi/post.h"

typedef struct PsBridge PsBridge;

/* `peers` are the MPI ranks of the other role, in order. It takes them over. */
PsStatus bridge_new(MPI_Comm world, bool as_shard, GArray *peers, PsBridge **bridgep, PsError *error);

/* Returns after bridge_end(), with whether it left nothing unfinished, so that MPI may be finalised. */
bool bridge_run(PsBridge *bridge);
/* In good order, a trainer first hangs up and tells the shards. A shard cannot end so before its trainers. */
void bridge_end(PsBridge *bridge, bool in_good_order);

/* As in PsMpiModule. */
PsStatus bridge_dial(PsBridge *bridge, uint32_t shard, PsRing *ring, PsError *error);
void bridge_serve(PsBridge *bridge, PsMpiServer server);
void bridge_stop(PsBridge *bridge);
