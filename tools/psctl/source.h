/* A job's checkpoints in directories that psctl itself reads: a backup, or the shards' data directories. */
#pragma once

#include "server/checkpoint/format/checkpoint_dir.h"

typedef struct {
    uint32_t n_shards;
    PsCheckpointDir *dirs; /* by shard */
} PsSource;

/* The directories together must have every shard of the job. Clear the source also after a failure. */
PsStatus source_open(PsSource *source, char **directories, const char *job, PsError *error);
void source_clear(PsSource *source);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsSource, source_clear)

/* The shards' chains (see checkpoint_dir_chain()) for the checkpoint with this name or id. With NULL, for
 * what the shards saved as they stopped if all did so at one step, and else for the newest checkpoint. */
PsStatus source_choose(const PsSource *source, const char *name, GPtrArray **chainsp, PsError *error);
