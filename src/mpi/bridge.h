/* A process's channels, and the loop that drives them. The module's thread makes the bridge and runs it, and
 * only that thread calls MPI or touches a channel. The bridge lasts as long as the process.
 *
 * The other functions are for any thread. They leave a request under the bridge's lock and ring its bell, and
 * the loop carries the request out. The loop holds that lock while it calls a PsMpiServer, which is why
 * nothing is called after bridge_stop() has returned.
 *
 * To end cleanly, the loop hangs up every channel, a trainer tells each shard that it leaves, and the loop
 * runs on until the other ends have hung up too. Otherwise the loop returns at once, and MPI is not
 * finalised. */
#pragma once

#include "common/wire/mpi_module.h"
#include "mpi/headers.h"

typedef struct PsBridge PsBridge;

/* `remotes` are the MPI ranks of the other role, in order. The bridge takes them over. */
PsStatus bridge_new(MPI_Comm world, bool as_shard, GArray *remotes, PsBridge **bridgep, PsError *error);

/* Returns after bridge_end(), with whether it left nothing unfinished, so that MPI may be finalised. */
bool bridge_run(PsBridge *bridge);
/* A shard cannot end `cleanly` before all its trainers have left. */
void bridge_end(PsBridge *bridge, bool cleanly);

/* As in PsMpiModule. */
PsStatus bridge_dial(PsBridge *bridge, uint32_t shard, PsRing *ring, PsError *error);
void bridge_serve(PsBridge *bridge, PsMpiServer server);
void bridge_stop(PsBridge *bridge);
