#include "server/frontend/rings/connection.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>

static void free_connection(PsConnection *base)
{
    g_autofree PsRingConnection *connection = (PsRingConnection *)base;
    g_clear_pointer(&connection->exchange, exchange_free);
    mappings_clear(&connection->mappings);
    ring_clear(&connection->ring);
    shared_budget_refund(&connection->service->ring_budget, connection->charged);
}

static void force_charge(PsRingConnection *connection, size_t size)
{
    shared_budget_force_charge(&connection->service->ring_budget, size);
    connection->charged += size;
}

/* Raises the connection's charge to that of a full ring, if the budget has room. */
static bool try_charge_full_ring(PsRingConnection *connection)
{
    if (!shared_budget_try_charge(&connection->service->ring_budget,
                                  ring_full_footprint() - connection->charged))
        return false;
    connection->charged = ring_full_footprint();
    return true;
}

/* Without room for a full ring, a client that can use the network does so, and any other gets a small ring.
 */
static PsStatus offer_ring(PsRingConnection *connection, bool accepts_network, PsError *error)
{
    bool full = try_charge_full_ring(connection);
    if (!full)
        g_info("--ring-memory is used up, so a client %s",
               accepts_network ? "uses the network" : "gets a small ring");
    if (!full && accepts_network)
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
    connection->mappings =
        (PsMappings){.ring = &connection->ring, .budget = &connection->service->buffer_budget};
    *origin = (PsOrigin){TRANSPORT_SHM, .mappings = &connection->mappings};
    bool accepts_network = false;
    TRY(client_table_redeem(connection->service->clients, secret, &origin->client, &accepts_network, error));
    return offer_ring(connection, accepts_network, error);
}

static PsStatus begin(PsRingConnection *connection, PsError *error)
{
    PsOrigin origin = {TRANSPORT_MPI};
    if (connection->ring.header) /* MPI may have pinned this ring's pages, so it cannot be a small ring */
        force_charge(connection, ring_full_footprint());
    else
        TRY(admit(connection, &origin, error));
    connection->exchange =
        exchange_new(connection->service->clients, origin, connection->base.wake, connection->base.object);
    connection->base.is_admitted = true;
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

static PsStatus advance(PsConnection *base, PsError *error)
{
    PsRingConnection *connection = (PsRingConnection *)base;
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

static bool is_ready(PsConnection *base)
{
    const PsRingConnection *connection = (PsRingConnection *)base;
    if (!connection->exchange)
        return false;
    if (exchange_has_work(connection->exchange))
        return ring_has_room(&connection->ring);
    return exchange_wants_frame(connection->exchange) && ring_has_frame(&connection->ring);
}

static void begin_turn(PsConnection *base, bool was_readable, bool is_crowded)
{
    PsRing *ring = &((PsRingConnection *)base)->ring;
    ring_hold_bell(ring, is_crowded);
    if (ring->header)
        ring_doze(ring, false);
    if (ring->header && was_readable)
        ring_answer_bell(ring);
}

static void rest(PsConnection *base)
{
    ring_rest(&((PsRingConnection *)base)->ring);
}

static bool end_turn(PsConnection *base)
{
    PsRingConnection *connection = (PsRingConnection *)base;
    PsRing *ring = &connection->ring;
    if (!connection->exchange)
        return false;
    ring_hold_bell(ring, false);
    base->wants_rest = ring->holds_pages;
    if (ring->small)
        ring_unmap_frames(ring);
    if (is_ready(base))
        return true;
    ring_doze(ring, true);
    return is_ready(base) || (exchange_has_work(connection->exchange) && !ring->wants_room);
}

PsRingConnection *ring_connection_new(PsService *service, PsRing *ring)
{
    static const PsConnectionOps table = {
        .begin_turn = begin_turn,
        .advance = advance,
        .is_ready = is_ready,
        .rest = rest,
        .end_turn = end_turn,
        .free = free_connection,
    };
    PsRingConnection *connection = g_new(PsRingConnection, 1);
    *connection = (PsRingConnection){
        .base = {.ops = &table, .socket = ring->socket}, .service = service, .ring = *ring};
    *ring = RING_ON(-1);
    return connection;
}

static PsConnection *accept_client(void *service, int socket)
{
    return &ring_connection_new(service, &RING_ON(socket))->base;
}

PsStatus ring_connection_listen(PsService *service, PsPoller *poller, PsError *error)
{
    char *offer = service->clients->shm_offer =
        g_strdup_printf(SHM_PREFIX "%016" PRIx64, service->engine->start);
    const char *name = strchr(offer, ':') + 1;
    struct sockaddr_un address = {AF_UNIX};
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                                   g_strlcpy(address.sun_path + 1, name, sizeof address.sun_path - 1));
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&address, length) != 0 ||
        listen(listener, SOMAXCONN) != 0)
        return error_set(error, PS_IO, "cannot serve shared memory: %s", g_strerror(errno));
    return poller_listen(poller, listener, accept_client, service, error);
}
