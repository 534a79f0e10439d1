/* A connection shakes hands for TLS, greets, and then serves frames. It reads the next frame only when the
 * last is used up, and makes an answer only when the last has left. Payloads are used where they were read.
 *
 * An idle connection has no buffer from the pool. It asks the frame budget before it takes its first, and
 * needs no second permission to answer the frame that it holds. While it waits, its bytes stay in the socket.
 */
#include "server/frontend/tcp/connection.h"

#include <poll.h>
#include <sys/epoll.h>

#include "common/wire/tcp.h"
#include "server/frontend/frames/exchange.h"

G_STATIC_ASSERT(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT);

typedef struct {
    PsConnection base;
    PsService *service;
    PsSocket socket;
    size_t n_greeted;
    PsExchange *exchange; /* NULL until the greeting has left */

    PsFrameHolder holder;
    bool has_asked;   /* this advance() has asked the budget for room */
    bool awaits_room; /* in the budget */
    bool in_bulk;     /* its last answer was large */
    bool has_frame;   /* the exchange has the reader's frame */
    bool is_sending;  /* it counts in `n_sending` */
    bool owes_acknowledgement;
    PsTcpWriter writer;
    PsTcpReader reader;
} PsTcpConnection;

static atomic_uint n_sending;

bool tcp_connection_any_is_sending(void)
{
    return n_sending;
}

static void set_sending(PsTcpConnection *connection, bool is_sending)
{
    if (connection->is_sending != is_sending)
        n_sending += is_sending ? 1 : -1u;
    connection->is_sending = is_sending;
}

/* ---- Beginning ---- */

static PsStatus greet(PsTcpConnection *connection, PsError *error)
{
    PsStatus status = socket_shake_hands(&connection->socket, error);
    if (status != PS_OK && status != PS_PENDING && g_str_has_prefix(error->message, "TLS"))
        g_warning("tcp: %s", error->message);
    connection->base.awaited = status == PS_PENDING ? (uint32_t)connection->socket.awaited : POLLOUT;
    TRY(status);
    PsTcpGreeting greeting = tcp_greeting(connection->service->engine->start);
    struct iovec rest = {(uint8_t *)&greeting + connection->n_greeted,
                         sizeof greeting - connection->n_greeted};
    size_t n_sent = 0;
    TRY(socket_write(&connection->socket, &rest, 1, &n_sent, error));
    connection->n_greeted += n_sent;
    if (connection->n_greeted < sizeof greeting)
        return PS_PENDING;
    connection->holder = (PsFrameHolder){.budget = connection->service->tcp_budget,
                                         .wake = connection->base.wake,
                                         .object = connection->base.object};
    connection->exchange = exchange_new(connection->service->clients, (PsOrigin){TRANSPORT_TCP},
                                        connection->base.wake, connection->base.object);
    connection->base.is_admitted = true;
    return PS_OK;
}

/* ---- Serving ---- */

static size_t bytes_held(const PsTcpConnection *connection)
{
    return FRAME_CAPACITY * ((connection->reader.large != NULL) + (connection->writer.buffer != NULL));
}

static PsStatus await_budget(PsTcpConnection *connection, bool in_bulk)
{
    connection->has_asked = true;
    connection->awaits_room = !bytes_held(connection) && !holder_may_take_frame(&connection->holder, in_bulk);
    return connection->awaits_room ? PS_PENDING : PS_OK;
}

static PsStatus admit_large_frame(void *object, PsError *error)
{
    PsTcpConnection *connection = object;
    if (!exchange_has_client(connection->exchange))
        return error_set(error, PS_PROTOCOL, "a frame before the welcome has at most %zu bytes",
                         TCP_SMALL_FRAME);
    return await_budget(connection, true);
}

static PsStatus take_frame(PsTcpConnection *connection, PsError *error)
{
    PsReader frame;
    TRY(tcp_reader_read(&connection->reader, &connection->socket,
                        (PsTcpOwner){.admit = admit_large_frame, .object = connection}, &frame, error));
    connection->has_frame = true;
    connection->owes_acknowledgement = connection->reader.large != NULL;
    return exchange_take_frame(connection->exchange, frame, error);
}

static PsStatus answer(PsTcpConnection *connection, PsError *error)
{
    TRY(await_budget(connection, connection->in_bulk));
    g_autoptr(PsFrameBuffer) out = frame_buffer_take();
    size_t size = 0;
    TRY(exchange_run(connection->exchange, out, &size, error));
    if (!size && !connection->owes_acknowledgement)
        return PS_OK;
    connection->in_bulk = size > TCP_SMALL_FRAME;
    tcp_writer_take(&connection->writer, g_steal_pointer(&out), size);
    connection->writer.head.acknowledges = connection->owes_acknowledgement;
    connection->owes_acknowledgement = false;
    return tcp_writer_flush(&connection->writer, &connection->socket, error);
}

static PsStatus serve(PsTcpConnection *connection, PsError *error)
{
    TRY(tcp_writer_flush(&connection->writer, &connection->socket, error));
    PsStatus status = connection->has_frame ? PS_PENDING : take_frame(connection, error);
    if ((status == PS_OK || status == PS_PENDING) &&
        (connection->owes_acknowledgement || exchange_has_work(connection->exchange)))
        status = answer(connection, error);
    if (connection->has_frame && exchange_wants_frame(connection->exchange)) {
        tcp_reader_consume(&connection->reader, &connection->socket);
        connection->has_frame = false;
    }
    return status;
}

static PsStatus advance(PsConnection *base, PsError *error)
{
    PsTcpConnection *connection = (PsTcpConnection *)base;
    if (!connection->exchange)
        return greet(connection, error);
    size_t held = bytes_held(connection);
    /* The budget may have given a waiting connection the turn, and holder_hold() passes that on. */
    connection->has_asked = connection->awaits_room;
    connection->awaits_room = false;
    PsStatus status = serve(connection, error);
    if (held != bytes_held(connection) || (connection->has_asked && !connection->awaits_room))
        holder_hold(&connection->holder, bytes_held(connection));
    set_sending(connection, connection->writer.buffer != NULL);
    base->awaited = connection->is_sending                             ? POLLOUT
                    : connection->has_frame || connection->awaits_room ? 0
                                                                       : POLLIN;
    return status;
}

/* ---- Waiting ---- */

static bool has_more(PsConnection *base)
{
    const PsTcpConnection *connection = (PsTcpConnection *)base;
    return connection->exchange && !connection->is_sending && !connection->awaits_room &&
           (exchange_has_work(connection->exchange) ||
            (!connection->has_frame && connection->reader.has_more));
}

static bool is_ready(PsConnection *base)
{
    return has_more(base) || poll(&(struct pollfd){base->socket, (short)base->awaited}, 1, 0) > 0;
}

/* ---- Making and closing ---- */

static void free_connection(PsConnection *base)
{
    g_autofree PsTcpConnection *connection = (PsTcpConnection *)base;
    if (connection->exchange) {
        exchange_free(connection->exchange);
        holder_clear(&connection->holder);
    }
    set_sending(connection, false);
    tcp_writer_clear(&connection->writer);
    tcp_reader_clear(&connection->reader);
    socket_clear(&connection->socket);
}

PsConnection *tcp_connection_new(PsService *service, int socket)
{
    static const PsConnectionOps table = {
        .advance = advance, .is_ready = is_ready, .end_turn = has_more, .free = free_connection};
    PsTcpConnection *connection = g_new0(PsTcpConnection, 1);
    connection->base =
        (PsConnection){.ops = &table, .socket = socket, .carries_frames = true, .awaited = POLLIN};
    connection->service = service;
    socket_init(&connection->socket, socket);
    g_autoptr(SSL_CTX) tls = service->tls ? tls_context(service->tls) : NULL;
    PsError error;
    if (!tls || socket_use_tls(&connection->socket, tls, NULL, &error) == PS_OK)
        return &connection->base;
    g_warning("tcp: %s", error.message);
    free_connection(&connection->base);
    return NULL;
}

static PsConnection *accept_client(void *service, int socket)
{
    return tcp_connection_new(service, socket);
}

PsStatus tcp_connection_listen(PsService *service, PsPoller *poller, const PsListener *listener, int port,
                               PsError *error)
{
    g_autoptr(GArray) sockets = g_array_new(false, false, sizeof(int));
    if (listener_open_beside(listener, &port, sockets, error) != PS_OK)
        return error_prefix(error, "cannot listen on --tcp-port %d", port);
    service->clients->tcp_port = port;
    for (size_t i = 0; i < sockets->len; i++)
        TRY(poller_listen(poller, g_array_index(sockets, int, i), accept_client, service, error));
    return PS_OK;
}
