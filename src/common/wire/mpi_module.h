/* The mpi transport, which is a module of its own so that psd and libpsclient run where there is no MPI. It
 * is a bridge: its thread carries frames between a ring in a trainer and a ring in a shard, and both use
 * those as they use shared memory. A process has one, for the rest of its life. Any thread may call it. */
#pragma once

#include "common/wire/ring.h"

#define MPI_MODULE_FILE "libpsd-mpi-" PSD_VERSION ".so"
#define MPI_MODULE_SYMBOL "psd_mpi_module"

/* Shards and trainers are each numbered from 0, in the order of their MPI ranks. */
typedef struct {
    uint32_t index; /* among those of this process's role */
    uint32_t n_shards, n_trainers;
} PsMpiPlace;

/* The module's thread calls these. */
typedef struct {
    void (*accept)(void *object, PsRing *ring); /* takes over the ring, and calls ring_accept() on it */
    void (*deserted)(void *object);             /* every trainer's process has ended */
    void *object;
} PsMpiServer;

typedef struct {
    /* Returns once every process of the MPI job has come. Later calls give the same answer. It fails if no
     * launcher started this process, or if the job lacks shards or trainers. A trainer leaves as it exits. */
    PsStatus (*join)(bool as_shard, PsMpiPlace *place, PsError *error);

    /* For a trainer. It does not block. Clear the ring also after a failure; clearing it hangs up. */
    PsStatus (*dial)(uint32_t shard, PsRing *ring, PsError *error);

    /* For a shard. Rings that trainers dialled before serve() are accepted then. The server is not called
     * after stop(). */
    void (*serve)(PsMpiServer server);
    void (*stop)(void);
} PsMpiModule;

/* Fails with the reason if the module or MPI is not installed. */
PsStatus mpi_module_load(const PsMpiModule **modulep, PsError *error);
