/* What the commands about checkpoints share. */
#pragma once

#include "client/api/checkpoint_list.h"
#include "psctl/command.h"

/* Connects without attaching, since these commands also mend a job that nobody can attach to, and finds the
 * checkpoint with this name or id; with NULL, the newest. */
PsStatus checkpoints_find(PsInvocation *invocation, const char *name, uint64_t *idp, PsError *error);
/* Each shard's ps.v1.CheckpointReply, with its listing. */
PsStatus checkpoints_list(PsInvocation *invocation, GPtrArray **listingsp, PsError *error);
/* Prints "VERB checkpoint 7 (step 120, 1.2 GiB)", or its JSON. */
PsStatus checkpoints_report(PsInvocation *invocation, const char *verb, uint64_t id, PsError *error);
