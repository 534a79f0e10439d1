/* The threads of a psd that is a follower, one for each job. The main thread owns them. */
#pragma once

#include "server/daemon/settings.h"
#include "server/frontend/service.h"

typedef struct PsFollowers PsFollowers;

/* Makes the service a follower, with its jobs, if the settings say so. It comes before anything else has
 * them. */
PsStatus followers_add_jobs(const PsSettings *settings, PsService *service, PsError *error);
/* `address` is where psd listens. Stop them also after a failure. */
PsStatus followers_start(const PsSettings *settings, PsService *service, const char *address,
                         PsFollowers **followersp, PsError *error);
void followers_stop(PsFollowers *followers);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsFollowers, followers_stop)
