/* Tells lengthy work that moves on from work that is stuck. Clients and the service manager wait for as long
 * as this one count rises. Any thread. */
#pragma once

#include "common/base/base.h"

/* Work on the disk, or a long pass over memory, has come a little further. */
void progress_note(void);
uint64_t progress_count(void);
