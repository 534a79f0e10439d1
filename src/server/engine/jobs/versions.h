/* Makes what a follower has staged its job's model: the mirror's values, and with them the catalog, the step
 * and the identity. The caller has the mirror's writer lock, and these take the job's. */
#pragma once

#include "server/engine/jobs/job.h"

typedef struct {
    uint64_t identity;
    PsVersionInfo info;
    const PsShardClock *clocks;
    uint32_t n_clocks;
    bool is_restored; /* it is published also if the follower is held */
} PsNewVersion;

/* Returns false, and leaves the changes staged, if the follower is held. */
bool versions_switch(PsJob *job, const PsNewVersion *version);
/* As mirror_settle(). */
void versions_settle(PsJob *job);
