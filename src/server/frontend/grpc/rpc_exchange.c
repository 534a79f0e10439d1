/* Carries an exchange over the Exchange stream. While one frame is being sent, the next is made. */
#include "server/frontend/frames/exchange.h"
#include "server/frontend/grpc/rpc.h"

typedef struct {
    PsExchange *exchange;
    PsBuffer *ready;
    size_t ready_size;
    bool receiving, ended;
} PsStream;

static PsStatus take_message(PsRpc *rpc, PsStream *stream, PsError *error)
{
    stream->receiving = false;
    stream->ended = !rpc->received;
    if (stream->ended)
        return PS_OK;
    PsReader frame;
    TRY(rpc_read(rpc, &frame, error));
    return exchange_take_frame(stream->exchange, frame, error);
}

static PsStatus pump(PsRpc *rpc, PsStream *stream, PsError *error)
{
    for (;;) {
        if (stream->ready && rpc_can_send(rpc))
            rpc_send(rpc, g_steal_pointer(&stream->ready), stream->ready_size);
        if (stream->ready || !exchange_has_work(stream->exchange))
            return PS_OK;
        g_autoptr(PsBuffer) buffer = buffer_take();
        TRY(exchange_run(stream->exchange, buffer, &stream->ready_size, error));
        if (stream->ready_size)
            stream->ready = g_steal_pointer(&buffer);
    }
}

static void advance(PsRpc *rpc, unsigned events)
{
    if (!rpc->state) {
        rpc->state = g_new0(PsStream, 1);
        ((PsStream *)rpc->state)->exchange =
            exchange_new(rpc->service->clients, (PsOrigin){TRANSPORT_GRPC}, rpc_wake, rpc);
    }
    PsStream *stream = rpc->state;
    PsError error;
    if ((events & 1u << RPC_RECEIVED && take_message(rpc, stream, &error) != PS_OK) ||
        pump(rpc, stream, &error) != PS_OK) {
        rpc_finish(rpc, &error, NULL);
    } else if (stream->ended && rpc_can_send(rpc)) {
        rpc_finish(rpc, NULL, NULL);
    } else if (!stream->ended && !stream->receiving && exchange_wants_frame(stream->exchange)) {
        stream->receiving = true;
        rpc_receive(rpc);
    }
}

static void stop(PsRpc *rpc)
{
    g_autofree PsStream *stream = rpc->state;
    if (!stream)
        return;
    exchange_free(stream->exchange);
    g_clear_pointer(&stream->ready, buffer_give);
}

const PsRpcKind rpc_kind_exchange = {advance, stop};
