/* What psd may have of the machine that it runs on. */
#pragma once

#include "common/base.h"

/* The machine's memory, or the lowest limit of this process's cgroup and those above it. */
uint64_t host_memory(void);
