#include "server/frontend/rings/connection.h"

#include <errno.h>
#include <sys/socket.h>

void connection_clear(PsRingConnection *connection)
{
    g_clear_pointer(&connection->exchange, exchange_free);
    ring_clear(&connection->ring);
    ring_budget_refund(connection->budget, connection->charged);
    connection->charged = 0;
}

static void force_charge(PsRingConnection *connection, size_t size)
{
    ring_budget_force_charge(connection->budget, size);
    connection->charged += size;
}

/* Raises the connection's charge to that of a full ring, if the budget has room. */
static bool try_charge_full_ring(PsRingConnection *connection)
{
    if (!ring_budget_try_charge(connection->budget, ring_full_footprint() - connection->charged))
        return false;
    connection->charged = ring_full_footprint();
    return true;
}

/* Without room for a full ring, a client that can stay on gRPC does so, and any other gets a small ring. */
static PsStatus offer_ring(PsRingConnection *connection, bool accepts_grpc, PsError *error)
{
    bool full = try_charge_full_ring(connection);
    if (!full)
        g_info("--ring-memory is used up, so a client %s",
               accepts_grpc ? "stays on gRPC" : "gets a small ring");
    if (!full && accepts_grpc)
        return error_set(error, PS_EXHAUSTED, "--ring-memory is used up");
    if (!full)
        force_charge(connection, ring_small_footprint());
    PsStatus status = (full ? ring_offer : ring_offer_small)(&connection->ring, error);
    if (status != PS_OK)
        g_warning("%s", error->message);
    return status;
}

static PsStatus admit(PsRingConnection *connection, PsOrigin *origin, PsError *error)
{
    char secret[SHM_SECRET_LENGTH + 1] = "";
    if (recv(connection->ring.socket, secret, SHM_SECRET_LENGTH, 0) < 0 && errno == EAGAIN)
        return PS_PENDING;
    *origin = (PsOrigin){TRANSPORT_SHM};
    bool accepts_grpc = false;
    TRY(client_table_redeem(connection->clients, secret, &origin->client, &accepts_grpc, error));
    return offer_ring(connection, accepts_grpc, error);
}

static PsStatus begin(PsRingConnection *connection, PsError *error)
{
    PsOrigin origin = {TRANSPORT_MPI};
    if (connection->ring.header) /* MPI may have pinned this ring's pages, so it cannot be a small ring */
        force_charge(connection, ring_full_footprint());
    else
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
    if (connection->ring.small && try_charge_full_ring(connection))
        ring_enlarge(&connection->ring);
    if (!connection->frame.iov_base && ring_has_frame(&connection->ring)) {
        TRY(ring_peek(&connection->ring, &connection->frame, error));
        TRY(exchange_take_frame(connection->exchange, reader_of_piece(&connection->frame), error));
    }
    if (exchange_has_work(connection->exchange))
        TRY(answer(connection, error));
    else if (!connection->frame.iov_base || !exchange_wants_frame(connection->exchange))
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
    if (exchange_has_work(connection->exchange))
        return ring_has_room(&connection->ring);
    return exchange_wants_frame(connection->exchange) && ring_has_frame(&connection->ring);
}
