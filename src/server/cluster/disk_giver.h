/* A primary's side of copying its checkpoints to the standby (disk_copier.h): it lists them and reads their
 * files. One thread at a time serves its requests. */
#pragma once

#include "pair.pb-c.h"
#include "server/frontend/frames/operation.h"

typedef struct PsDiskGiver PsDiskGiver;

PsDiskGiver *disk_giver_new(PsCheckpoints *checkpoints);
void disk_giver_free(PsDiskGiver *giver);
PsStatus disk_giver_serve(PsDiskGiver *giver, PsOperation *operation, const Ps__V1__DiskRequest *request,
                          PsError *error);
