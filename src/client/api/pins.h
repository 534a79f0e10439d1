/* A thread's pin of its followers' versions: ps_pin() and ps_unpin(). */
#pragma once

#include "client/api/client.h"

/* Makes the call read the versions that this thread has pinned, if it has. It takes the client's lock. */
void pins_apply(PsClient *client, PsCall *call);
