/* A server's data directory as a whole: what the main thread does before it serves, and after. */
#pragma once

#include "server/engine/jobs/engine.h"

/* Claims this shard's place in the directory, for the life of the engine, and loads every job. */
PsStatus storage_open(PsEngine *engine, PsError *error);
/* Saves what every job has now, without the other shards. */
PsStatus storage_save_finals(PsEngine *engine, PsError *error);
