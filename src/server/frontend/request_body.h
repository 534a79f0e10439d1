/* The request of a call that has one request and one reply, be it ps.v1's or Paddle's. It is read whole, and
 * is parked while the call waits. It lies in its call, and starts as zeros. */
#pragma once

#include "common/base/reader.h"
#include "common/wire/message.h"
#include "server/engine/sessions/session.h"
#include "server/frontend/parking.h"

typedef struct {
    size_t size;
    PsParkingSpot spot;
} PsRequestBody;

/* As message_unpack(). */
void *request_body_read(PsRequestBody *body, const ProtobufCMessageDescriptor *type, PsReader bytes,
                        PsError *error);

/* Ends an attempt that is pending: watches the session, and returns PS_PENDING if the call may be parked. */
PsStatus request_body_park(PsRequestBody *body, PsSession *session, PsError *error);

/* Tells the meter how the call ended. `reply` may be NULL. */
void request_body_count(const PsRequestBody *body, unsigned op, PsStatus status, PsTime arrived_at,
                        GBytes *reply);

void request_body_clear(PsRequestBody *body);
