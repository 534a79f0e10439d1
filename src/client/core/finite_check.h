/* A write that takes several operations would be applied in part if a shard refused one of them. So a small
 * write is first searched for NaN and infinity. If it has one, only the operation with that value is sent,
 * and its shard refuses and counts it like any other. */
#pragma once

#include "client/core/call.h"

/* Call it before any of the call has been sent. */
void finite_check_apply(PsCall *call);
