/* The request of a call that has one request and one reply, be it ps.v1's or Paddle's: it is read whole, and
 * counts against the limits while it waits. The intake lies in its call, and starts as zeros. */
#pragma once

#include "common/base/reader.h"
#include "common/wire/message.h"
#include "server/engine/jobs/engine.h"

typedef struct {
    size_t size;
    bool parked;
    PsCharge charge;
} PsIntake;

/* As message_unpack(). */
void *intake_read(PsIntake *intake, const ProtobufCMessageDescriptor *type, PsReader bytes, PsError *error);

/* PS_PENDING if there is room for the call to wait. May be called again. */
PsStatus intake_park(PsIntake *intake, PsEngine *engine, PsError *error);

/* Tells the meter how the call ended. `reply` may be NULL. */
void intake_count(const PsIntake *intake, unsigned op, PsStatus status, PsTime arrived_at, GBytes *reply);

/* May be called again. */
void intake_clear(PsIntake *intake);
