/* Asks every shard by itself, so that one that fails or is silent does not hide the others' answers. */
#pragma once

#include "client/api/hold.h"

/* By shard. Each shard that was asked has a message or a failure. */
typedef struct PsShardAnswers {
    GPtrArray *messages;
    PsError *failures;
} PsShardAnswers;

void each_shard_clear(PsShardAnswers *answers);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsShardAnswers, each_shard_clear)

/* `skipped` is by shard, or NULL to ask all. Returns PS_MOVED if any shard did, and else the failure of the
 * lowest shard that failed. */
PsStatus each_shard_ask(PsClient *client, PsOp op, const void *request,
                        const ProtobufCMessageDescriptor *type, const bool *skipped, PsShardAnswers *answers,
                        PsError *error);
/* Asks all shards, and renews the hold while it waits for them. */
PsStatus each_shard_ask_held(const PsHold *hold, PsOp op, const void *request,
                             const ProtobufCMessageDescriptor *type, PsShardAnswers *answers, PsError *error);
