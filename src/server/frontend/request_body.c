#include "server/frontend/request_body.h"

#include "server/frontend/meter.h"

void *request_body_read(PsRequestBody *body, const ProtobufCMessageDescriptor *type, PsReader bytes,
                        PsError *error)
{
    size_t size = body->size = bytes.size;
    g_autofree uint8_t *packed = g_try_malloc(size + 1);
    if (!packed) {
        error_no_memory(error, size);
        return NULL;
    }
    reader_read(&bytes, packed, size);
    return message_unpack(type, packed, size, error);
}

PsStatus request_body_park(PsRequestBody *body, PsSession *session, PsError *error)
{
    PsParkingRequest request = {.size = body->size, .awaits_server = session_attempt(session)->awaits_server};
    if (parking_is_taken(&body->spot))
        parking_reclassify(&body->spot, request.awaits_server);
    else
        TRY(parking_admit(session_engine(session), request, &body->spot, error));
    session_watch(session);
    return PS_PENDING;
}

void request_body_count(const PsRequestBody *body, unsigned op, PsStatus status, PsTime arrived_at,
                        GBytes *reply)
{
    meter_count_call(op, status, arrived_at);
    meter_count_bytes(TRANSPORT_GRPC, body->size, reply ? g_bytes_get_size(reply) : 0);
}

void request_body_clear(PsRequestBody *body)
{
    parking_release(&body->spot);
}
