#include "server/frontend/unary/request_body.h"

#include "server/frontend/meter.h"

void *intake_read(PsIntake *intake, const ProtobufCMessageDescriptor *type, PsReader bytes, PsError *error)
{
    size_t size = intake->size = bytes.size;
    g_autofree uint8_t *packed = g_try_malloc(size + 1);
    if (!packed) {
        error_no_memory(error, size);
        return NULL;
    }
    reader_read(&bytes, packed, size);
    return message_unpack(type, packed, size, error);
}

PsStatus intake_park(PsIntake *intake, PsEngine *engine, PsError *error)
{
    if (intake->parked)
        return PS_PENDING;
    intake->charge.budget = &engine->budget;
    if ((intake->size > MAX_FREE_PAYLOAD && charge_add(&intake->charge, intake->size, error) != PS_OK) ||
        meter_park(engine->limits.parked, error) != PS_OK)
        return error_prefix(error, "it has to wait");
    intake->parked = true;
    return PS_PENDING;
}

void intake_count(const PsIntake *intake, unsigned op, PsStatus status, PsTime arrived_at, GBytes *reply)
{
    meter_count_call(op, status, arrived_at);
    meter_count_bytes(TRANSPORT_GRPC, intake->size, reply ? g_bytes_get_size(reply) : 0);
}

void intake_clear(PsIntake *intake)
{
    if (intake->parked)
        meter_unpark();
    intake->parked = false;
    if (intake->charge.bytes)
        charge_release(&intake->charge);
}
