/* Keeps the model out of the process that MPI may kill.
 *
 * When any process of a job fails, or mpirun is told to stop, Open MPI sends SIGKILL to the rest within
 * milliseconds of its SIGTERM, and a process that has initialised MPI exits when mpirun does. No save fits in
 * that time. So psd forks. The parent, the relay, is the one that mpirun knows: it runs the mpi module,
 * passes each ring and each signal on, and exits with the child's status. The child is the shard, in a
 * session of its own. If the relay dies, the shard stops as at SIGTERM, and takes as long for its save as it
 * needs. */
#pragma once

#include "common/wire/mpi_module.h"

/* The mpi module as the shard sees it, without dial(). Call join() before there is a second thread, and with
 * the signals of loop_signals() blocked. join() forks, and returns only in the process that is the shard.
 * The rings that the server is handed have been accepted already. */
extern const PsMpiModule mpi_relay;
