/* Asks every server in the list by itself, also each alternative of a shard, all side by side. */
#pragma once

#include "psctl/command.h"

typedef struct {
    uint32_t shard;
    char *address;
    void *answer; /* or NULL after a failure */
    PsError failure;
} PsSurveyed;

/* `*serversp` gets a PsSurveyed for each address, in the order of the list, also if this fails for some. It
 * stays NULL after a failure that is not one server's alone. */
PsStatus survey(PsInvocation *invocation, PsOp op, const void *request,
                const ProtobufCMessageDescriptor *type, GPtrArray **serversp, PsError *error);

/* Likewise for each one's ps.v1.StatusReply. Of a pair it leaves only the primary, for which it waits up to
 * the timeout. */
PsStatus survey_statuses(PsInvocation *invocation, GPtrArray **serversp, PsError *error);
/* NULL unless it has answered as one of a pair. */
const Ps__V1__PairStatus *surveyed_pair(const PsSurveyed *server);
/* Whether it has answered, and is no mere partner of a primary. */
bool surveyed_leads(const PsSurveyed *server);
