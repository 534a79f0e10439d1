/* What must hold whenever a cluster's only shard stops answering without closing, whatever the cause. */
#pragma once

#include "faults/trainer.h"

/* Begins or ends the outage. */
typedef void (*PsOutage)(PsCluster *cluster, bool on);

/* Calls end by their deadline, and their buffers are not touched afterwards, also once the shard is back. */
void outage_check_calls(PsCluster *cluster, const char *transport, PsOutage outage);
/* ps_close() returns, though a large send is stuck on its way; and so does ps_connect(). */
void outage_check_closing(PsCluster *cluster, const char *transport, PsOutage outage);
