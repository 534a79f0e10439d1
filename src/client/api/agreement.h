/* Whether the shards' cuts are of one instant of one job, and which step to ask for if they are not. No shard
 * is held for that. Those that are behind are asked for the step of the one that is furthest, and if they
 * overshoot it, all are asked for a step some way ahead. A plain value; start from all zeros for each
 * version. */
#pragma once

#include "common/wire/message.h"

typedef struct {
    int64_t step; /* that was last asked for; 0 for any */
    int64_t lead;
} PsAim;

/* `identity` is that of the subscriber's last version, or 0. PS_PENDING if the shards whose cuts are not of
 * the aim's new step are to cut again; the error then says how they stand. PS_BUSY if they have no one job.
 */
PsStatus agreement_check(PsAim *aim, Ps__V1__Cut *const *cuts, uint32_t n_shards, const char *job,
                         uint64_t identity, PsError *error);
