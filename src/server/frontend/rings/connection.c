#include "server/frontend/rings/connection.h"

#include <errno.h>
#include <sys/socket.h>

void connection_clear(PsRingConnection *connection)
{
    g_clear_pointer(&connection->exchange, exchange_free);
    ring_clear(&connection->ring);
}

static PsStatus admit(PsRingConnection *connection, PsOrigin *origin, PsError *error)
{
    char secret[SHM_SECRET_LENGTH + 1] = "";
    if (recv(connection->ring.socket, secret, SHM_SECRET_LENGTH, 0) < 0 && errno == EAGAIN)
        return PS_PENDING;
    *origin = (PsOrigin){TRANSPORT_SHM};
    TRY(client_table_redeem(connection->clients, secret, &origin->client, error));
    PsStatus status = ring_offer(&connection->ring, error);
    if (status != PS_OK)
        g_warning("%s", error->message);
    return status;
}

static PsStatus begin(PsRingConnection *connection, PsError *error)
{
    PsOrigin origin = {TRANSPORT_MPI};
    if (!connection->ring.header)
        TRY(admit(connection, &origin, error));
    connection->exchange = exchange_new(connection->clients, origin, connection->wake, connection->object);
    return PS_OK;
}

static PsStatus answer(PsRingConnection *connection, PsError *error)
{
    uint8_t *out = ring_reserve(&connection->ring);
    if (!out)
        return PS_PENDING;
    size_t size = 0;
    TRY(exchange_run(connection->exchange, out, &size, error));
    if (size)
        ring_send(&connection->ring, size);
    return PS_OK;
}

PsStatus connection_advance(PsRingConnection *connection, PsError *error)
{
    if (!connection->exchange)
        return begin(connection, error);
    if (!connection->frame.iov_base && ring_has_frame(&connection->ring)) {
        TRY(ring_peek(&connection->ring, &connection->frame, error));
        TRY(exchange_take_frame(connection->exchange, reader_of_piece(&connection->frame), error));
    }
    if (exchange_has_work(connection->exchange))
        TRY(answer(connection, error));
    else if (!connection->frame.iov_base)
        return PS_PENDING;
    if (connection->frame.iov_base && exchange_wants_frame(connection->exchange)) {
        ring_consume(&connection->ring);
        connection->frame.iov_base = NULL;
    }
    return PS_OK;
}

bool connection_is_ready(const PsRingConnection *connection)
{
    if (!connection->exchange)
        return false;
    return exchange_has_work(connection->exchange) ? ring_has_room(&connection->ring)
                                                   : ring_has_frame(&connection->ring);
}
