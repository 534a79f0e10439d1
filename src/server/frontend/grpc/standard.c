#include "server/frontend/grpc/standard.h"

#include "common/wire/frame.h"

#define MAX_REQUEST (4 * KIB) /* it holds a name or two */

void *standard_read(PsRpc *rpc, const ProtobufCMessageDescriptor *type, PsError *error)
{
    PsReader reader;
    if (rpc_read(rpc, &reader, error) != PS_OK)
        return NULL;
    uint8_t bytes[MAX_REQUEST];
    size_t size = reader.size;
    if (size > sizeof bytes) {
        error_format(error, PS_EXHAUSTED, "a %s has at most %zu bytes", type->name, sizeof bytes);
        return NULL;
    }
    reader_read(&reader, bytes, size);
    return message_unpack(type, bytes, size, error);
}

void standard_send(PsRpc *rpc, const void *message)
{
    g_assert(protobuf_c_message_get_packed_size(message) <= FRAME_CAPACITY);
    PsFrameBuffer *buffer = frame_buffer_take();
    rpc_send(rpc, buffer, protobuf_c_message_pack(message, buffer));
}
