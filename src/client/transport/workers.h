/* The threads `ps-worker`, which share a few large pieces of work with the thread that drives the client.
 * They start when they are first needed. One thread at a time may call these functions. */
#pragma once

#include "client/core/transport.h"

typedef struct PsWorkers PsWorkers;

/* `n_threads` counts the caller too. */
PsWorkers *workers_new(unsigned n_threads);
void workers_free(PsWorkers *workers);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsWorkers, workers_free)

/* Calls the function for each index below `count`, side by side, and returns when all are done. */
void workers_run(PsWorkers *workers, PsPiece *piece, void *object, size_t count);
