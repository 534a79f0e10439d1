/* Which checkpoints count, and which one to go back to. `listings` are the shards' replies to PHASE(LIST), by
 * shard, each with its newest checkpoint first. */
#pragma once

#include "client/api/checkpoint.h"

/* One shard's entry for the checkpoint, or NULL. */
const Ps__V1__CheckpointInfo *checkpoint_entry(const GPtrArray *listings, uint32_t shard, uint64_t id);
/* A checkpoint counts if every shard has saved it, and one has committed it or started from it. */
bool checkpoint_counts(const GPtrArray *listings, uint64_t id);
/* What trainers roll back to, as in ps.v1.Attach, or 0: the newest checkpoint that no shard knows to be
 * damaged, or, with `stops`, a later stop that all shards saved at one step. */
uint64_t checkpoint_choose_roll_back(const GPtrArray *listings, bool stops);
/* Finds a checkpoint that counts, by name or by id. If `name` is NULL, it finds the newest that is not
 * abandoned. An id may also be that of all shards' final saves of one step. */
PsStatus checkpoint_find(PsClient *client, const char *name, uint64_t *idp, PsError *error);
