/* Child processes that work side by side and leave their figures in shared memory. The parent must not have
 * connected to a psd, and runs one team at a time. */
#pragma once

#include "psbench/bench.h"

/* Zeroed memory that the parent shares with its later children. */
void *shared_new(size_t size);
void shared_free(void *shared, size_t size);

/* Runs `work` in so many processes, and waits for them. If one fails, or the user interrupts, it ends them
 * all and returns false. */
bool team_run(int n_members, void (*work)(int rank, void *object), void *object) G_GNUC_WARN_UNUSED_RESULT;

/* For a member: waits for all others, without a call to psd. Returns the same time to each. */
double team_meet(void);
