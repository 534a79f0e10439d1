/* The client's side of checkpoints: it drives the phases over all shards. Any thread. */
#pragma once

#include "client/api/client.h"

#define PHASE(name) PS__V1__CHECKPOINT_REQUEST__PHASE__PHASE_##name

/* One phase on every shard, under a ticket of its own. `repliesp` gets their ps.v1.CheckpointReply. */
PsStatus checkpoint_ask(PsClient *client, Ps__V1__CheckpointRequest__Phase phase, uint64_t id,
                        GPtrArray **repliesp, PsError *error);

/* Takes a checkpoint and waits for it. */
PsStatus checkpoint_take(PsClient *client, const char *name, uint64_t *idp, PsError *error);
/* After a step: begins a periodic checkpoint if it is time, and this trainer's turn. */
void checkpoint_if_due(PsClient *client);

/* From the replies to a listing: one shard's entry, or NULL. */
const Ps__V1__CheckpointInfo *checkpoint_entry(const GPtrArray *listings, uint32_t shard, uint64_t id);
/* A checkpoint counts if every shard has saved it, and one has committed it or started from it. */
bool checkpoint_counts(const GPtrArray *listings, uint64_t id);
/* What trainers roll back to, as in ps.v1.Attach, or 0: the newest checkpoint that no shard knows to be
 * damaged, or, with `stops`, a later stop that all shards saved at one step. */
uint64_t checkpoint_choose_way_back(const GPtrArray *listings, bool stops);
/* Finds one that counts, by name or by id. With NULL, the newest that is not abandoned. An id may also be
 * that of all shards' final saves of one step. */
PsStatus checkpoint_find(PsClient *client, const char *name, uint64_t *idp, PsError *error);
