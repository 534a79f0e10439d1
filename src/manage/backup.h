/* Copying a checkpoint from the shards. A backup has the layout of a data directory. */
#pragma once

#include "client/api/client.h"

/* Copies the checkpoint with this id, with those that it builds on, and reads the copy back. The directory
 * must have no checkpoint of the job yet. The client need not be attached. */
PsStatus backup_run(PsClient *client, uint64_t id, const char *directory, PsError *error);
