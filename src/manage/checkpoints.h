/* Listing and dropping what a job has on the shards. The client need not be attached, since these also mend a
 * job that nobody can attach to. */
#pragma once

#include "client/api/checkpoint_list.h"

/* As ps_checkpoints(), but the array is not ended by NULL, and owns its items. */
PsStatus checkpoints_describe(PsClient *client, GPtrArray **checkpointsp, PsError *error);

PsStatus drop_variable(PsClient *client, const char *name, PsError *error);
/* Whether drop_variable() would find it. */
PsStatus drop_has_variable(PsClient *client, const char *name, bool *foundp, PsError *error);
PsStatus drop_checkpoint(PsClient *client, uint64_t id, PsError *error);
PsStatus drop_job(PsClient *client, PsError *error);
