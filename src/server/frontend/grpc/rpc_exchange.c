/* Carries an exchange over the Exchange stream. While one frame is being sent the next is made, if the frame
 * budget has room to spare. */
#include "server/frontend/frames/exchange.h"
#include "server/frontend/grpc/rpc.h"

#define LARGE_FRAME (64 * KIB) /* a smaller frame is sent as a copy, so that it ties up no pooled buffer */

typedef struct {
    PsExchange *exchange;
    PsFrameHolder holder;
    size_t sending_bytes;      /* the memory that the frame being sent ties up */
    PsFrameBuffer *next_frame; /* made, and not being sent yet; or NULL */
    size_t next_size;
    bool in_bulk;          /* the last frame was large */
    bool receiving, ended; /* a message is asked for; the client has sent its last */
} PsStream;

static PsStream *stream_new(PsRpc *rpc)
{
    PsStream *stream = g_new(PsStream, 1);
    *stream = (PsStream){
        .exchange = exchange_new(rpc->service->clients, (PsOrigin){TRANSPORT_GRPC}, rpc_wake, rpc),
        .holder = {.budget = rpc->service->grpc_budget, .wake = rpc_wake, .object = rpc},
    };
    return stream;
}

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

static void update_budget(PsStream *stream)
{
    holder_hold(&stream->holder, stream->sending_bytes + (stream->next_frame ? FRAME_CAPACITY : 0));
}

static void send_next_frame(PsRpc *rpc, PsStream *stream)
{
    g_autoptr(PsFrameBuffer) frame = g_steal_pointer(&stream->next_frame);
    stream->in_bulk = stream->next_size >= LARGE_FRAME;
    stream->sending_bytes = stream->in_bulk ? FRAME_CAPACITY : stream->next_size;
    if (stream->in_bulk)
        rpc_send(rpc, g_steal_pointer(&frame), stream->next_size);
    else
        rpc_send_copy(rpc, frame, stream->next_size);
}

static bool may_make_frame(PsRpc *rpc, PsStream *stream)
{
    if (stream->next_frame || !exchange_has_work(stream->exchange))
        return false;
    return rpc_can_send(rpc) ? holder_may_take_frame(&stream->holder, stream->in_bulk)
                             : holder_may_work_ahead(&stream->holder);
}

/* Runs the exchange and sends its frames, for as long as there is work and room. */
static PsStatus serve(PsRpc *rpc, PsStream *stream, PsError *error)
{
    if (stream->sending_bytes && rpc_can_send(rpc)) {
        stream->sending_bytes = 0;
        update_budget(stream);
    }
    for (;;) {
        if (stream->next_frame && rpc_can_send(rpc))
            send_next_frame(rpc, stream);
        if (!may_make_frame(rpc, stream))
            break;
        g_autoptr(PsFrameBuffer) buffer = frame_buffer_take();
        TRY(exchange_run(stream->exchange, buffer, &stream->next_size, error));
        if (stream->next_size)
            stream->next_frame = g_steal_pointer(&buffer);
    }
    update_budget(stream);
    return PS_OK;
}

static void advance(PsRpc *rpc, unsigned events)
{
    PsStream *stream = rpc->state = rpc->state ?: stream_new(rpc);
    PsError error;
    if ((events & 1u << RPC_RECEIVED && take_message(rpc, stream, &error) != PS_OK) ||
        serve(rpc, stream, &error) != PS_OK) {
        rpc_finish(rpc, &error, NULL);
    } else if (stream->ended && rpc_can_send(rpc) && !exchange_has_work(stream->exchange)) {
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
    holder_clear(&stream->holder);
    g_clear_pointer(&stream->next_frame, frame_buffer_give);
}

const PsRpcKind rpc_kind_exchange = {.advance = advance, .stop = stop};
