/* A write that takes several operations would be applied in part if a shard refused one of them. So a small
 * one is first searched for NaN and infinity. If it has one, only that operation is sent, and its shard
 * refuses and counts it like any other. */
#pragma once

#include "client/core/call.h"

#define MAX_SCREENED (4 * MIB) /* of the caller's values; a larger call is not worth a second pass */

/* Whether a write can be applied in part. */
bool screening_is_divided(const PsCall *call);
/* Call it before any of the call has been sent. */
void screening_apply(PsCall *call);
