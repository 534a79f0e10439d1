/* Moves pieces of a variable to and from whichever shards they belong to, for restores, imports and exports.
 */
#pragma once

#include "client/api/control.h"
#include "common/wire/batch.h"

PsStatus loader_write(PsVariable *variable, const PsBatch *batch, PsError *error);
/* Writes the whole batch to one shard. */
PsStatus loader_write_to(PsVariable *variable, uint32_t shard, const PsBatch *batch, PsError *error);
/* The values in one block of a dense variable. */
PsStatus loader_read_block(PsVariable *variable, uint32_t block, GBytes **valuesp, PsError *error);
