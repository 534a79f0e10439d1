/* Writes batches into a variable on whichever shards they belong to, for restores and imports. */
#pragma once

#include "client/client.h"
#include "server/checkpoint/batch.h"

PsStatus loader_write(PsVariable *variable, const PsBatch *batch, PsError *error);
