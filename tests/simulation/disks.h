/* The shards' data directory, which is a real one, and their disk threads, which are events: a task takes
 * some virtual time and then happens at once. */
#pragma once

#include "server/engine/jobs/engine.h"
#include "simulation/world.h"

typedef struct {
    PsWorld *world;
    char *root;
    char *directory, *void_directory; /* nothing ever reads the second */
    GQueue tasks;                     /* that have yet to happen */
    PsTime slowest;
} PsDisks;

/* Only one at a time. */
void disks_init(PsDisks *disks, PsWorld *world, PsTime slowest);
void disks_clear(PsDisks *disks);

/* Gives the engine its storage, and loads its job. */
void disks_open(PsDisks *disks, PsEngine *engine);
/* Lets the engine's task happen now. If it is `lost`, as in a crash, nothing of it reaches the directory. */
void disks_finish(PsDisks *disks, PsEngine *engine, bool lost);
