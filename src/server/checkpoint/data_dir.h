/* A server's data directory as a whole: what the main thread does before it serves, and after. Both do
 * nothing if the server keeps no checkpoints. */
#pragma once

#include "server/checkpoint/checkpoints.h"

/* Claims this shard's place in the directory, and loads every job. */
PsStatus data_dir_open(PsCheckpoints *checkpoints, PsError *error);
/* Saves what every job has now, without the other shards. No operation may be running. */
PsStatus data_dir_save_finals(PsCheckpoints *checkpoints, PsError *error);
