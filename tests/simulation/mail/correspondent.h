/* A process that plays one rank of a script through the library's public API. It lives in its world's memory.
 *
 * Its callback pool has no thread. The chores are events of the world instead, which come late and out of
 * order, while the process sleeps in its transport. So nothing in a handler or a callback blocks. */
#pragma once

#include "simulation/mail/script.h"

typedef struct {
    PsProcess process;
    PsHost host;
    PsScript *script;
    int rank;
    PsTime sloth; /* how long a chore may lie */
    bool has_chore_due, closing;
} PsCorrespondent;

PsCorrespondent *correspondent_start(PsScript *script, PsNetwork *network, int rank);
/* After every event. */
void correspondent_staff_pool(PsCorrespondent *self);
