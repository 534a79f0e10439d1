/* The engine's state as protobuf messages, for every front end. Any thread. */
#pragma once

#include "common/wire/message.h"
#include "server/frontend/frames/client_table.h"

/* A ps.v1.Variable, with all that it points to. It must not be moved. */
typedef struct {
    Ps__V1__Variable message;
    Ps__V1__Definition definition;
    PsPartInfo info;
} PsVariableReport;

Ps__V1__Variable *report_variable(PsVariableReport *report, PsPart *part);

/* The message borrows from `status`, which this fills. */
Ps__V1__PairStatus report_pair(PsEngine *engine, PsPairStatus *status);
Ps__V1__Version report_version(PsVersionInfo info, const PsClock *clock);
/* The job is locked, and a follower's. The message borrows from it, and from `version`, which this fills. */
Ps__V1__Following report_following(const PsJob *job, Ps__V1__Version *version);

/* A packed ps.v1.StatusReply. */
GBytes *report_status(PsClientTable *clients, const char *job);
