/* The frames that bring a client to where its operations do something, for the targets that fuzz those. */
#pragma once

#include "fuzz.h"
#include "server/frontend/frames/exchange.h"
#include "server/frontend/service.h"

#define STAGE_BUDGET (8 * MIB)
#define STAGE_TRAINERS 2

/* Its pools have no threads, so that an input always does the same. Call engine_finish_work() to run their
 * tasks. */
PsService *stage_service(PsShard shard);

/* Makes a new service a follower, which has a version of the variables below. */
void stage_begin_following(PsService *service);
/* Switches it to a version in which the row with this id has changed. */
void stage_next_version(PsService *service, int64_t id);

/* These write a frame to `out`, of FRAME_CAPACITY bytes, and return its size. */

/* A hello, an attach and the declarations. `rank` is STAGE_TRAINERS for an observer. `variety` picks the
 * run's rules. The variables are 0, dense with Adam; 1, a table of width 2 with every policy; 2, plain int16
 * storage; and 3, a table of width 2 with none. */
size_t stage_entrance(uint8_t *out, unsigned rank, uint8_t variety);
/* The hello alone, of a client that has made its entrance before. */
size_t stage_return(uint8_t *out, unsigned rank);
/* The entrance of a follower's reader, which opens the variables. */
size_t stage_readers_entrance(uint8_t *out, unsigned number);
/* One operation, which is well framed whatever the piece holds: an op, flags, a slot, a variable and an index
 * of a byte each, a step of 8 bytes, and the payload. */
size_t stage_operation(uint8_t *out, uint64_t sequence, PsInput piece);

/* Checks that what the server wrote is a frame, and returns how many of its answers are failures. */
size_t stage_count_failures(const struct iovec *frame);
