/* Keeps a standby's data directory the same as its primary's, on a thread and a connection of its own.
 *
 * It copies files, and never writes a checkpoint from its own memory. So one mechanism brings the kept
 * checkpoints to a new standby, and then each save, commit, restore, drop and erasure, and the two
 * directories hold the same bytes. The primary answers those only once they have been copied
 * (checkpoint/disk_state.h). */
#pragma once

#include "server/checkpoint/checkpoints.h"

typedef struct PsDiskCopier PsDiskCopier;

/* Tells of a failure, or with "" of its end. It runs on the copier's thread. */
typedef void (*PsCopierTrouble)(void *object, const char *trouble);

PsStatus disk_copier_start(PsCheckpoints *checkpoints, const char *primary, PsCopierTrouble trouble,
                           void *object, PsDiskCopier **copierp, PsError *error);
/* Does not block. The copier begins no further change. */
void disk_copier_stop(PsDiskCopier *copier);
void disk_copier_free(PsDiskCopier *copier);
