/* How much memory and how many cores this process may use. Any thread may call these functions. */
#pragma once

#include "common/base/error.h"

/* The machine's memory, or the lowest limit of this process's cgroup and those above it. Fails if a limit
 * exists and cannot be read. */
PsStatus host_memory(uint64_t *memoryp, PsError *error);

/* The cores in the process's affinity, or its cgroups' lowest CPU quota, rounded up, if that is less. The
 * first call counts them. */
unsigned host_cores(void);
/* Fails if that count had to leave out a quota that could not be read. */
PsStatus host_check_cores(PsError *error);
