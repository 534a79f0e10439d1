/* What the commands about checkpoints share. */
#pragma once

#include "psctl/command.h"

/* Prints "VERB checkpoint 7 (step 120, 1.2 GiB)", or its JSON. */
PsStatus checkpoints_report(PsInvocation *invocation, const char *verb, uint64_t id, PsError *error);
