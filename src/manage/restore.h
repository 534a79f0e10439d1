/* Replacing a job with a checkpoint: one on the shards' own disks, or one in directories that the client
 * reads. The client must be an observer that has not attached. */
#pragma once

#include "client/api/client.h"

typedef struct {
    uint64_t id;                  /* of the checkpoint that the shards now start from; 0 if they keep none */
    int64_t step;                 /* that a checkpoint from directories had */
    char warm_from[MAX_NAME + 1]; /* the job whose checkpoint it was, if that is another; else "" */
} PsRestored;

/* As ps_restore(). */
PsStatus restore_run(PsClient *client, const PsCheckpointSource *origin, PsRestored *restored,
                     PsError *error);
