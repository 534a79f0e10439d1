#include "client/transport/ring_channel.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/wire/mpi_module.h"
#include "common/wire/transports.h"

typedef struct {
    PsSocketChannel base;
    PsRing ring;
    struct iovec frame; /* that was fetched */
    bool is_closed;     /* by the server, which is reported once the ring has no frame left */
} PsRingChannel;

static PsRing *ring_of(PsSocketChannel *channel)
{
    return &((PsRingChannel *)channel)->ring;
}

static uint8_t *reserve(PsSocketChannel *channel)
{
    return ring_of(channel)->header ? ring_reserve(ring_of(channel)) : NULL;
}

static void send_frame(PsSocketChannel *channel, size_t size)
{
    if (!size)
        return;
    ring_send(ring_of(channel), size);
    if (channel->due == NEVER)
        channel->due = g_get_monotonic_time() + RING_REST;
}

static bool pass_file(PsSocketChannel *channel, int file)
{
    return ring_pass_file(ring_of(channel), file);
}

static PsStatus fetch(PsSocketChannel *base, PsReader *framep, PsError *error)
{
    PsRingChannel *channel = (PsRingChannel *)base;
    PsRing *ring = &channel->ring;
    if (!ring->header)
        return base->events ? ring_accept(ring, error) ?: PS_PENDING : PS_PENDING;
    channel->is_closed |= base->events && !ring_answer_bell(ring);
    if (ring->wants_room)
        ring_reserve(ring); /* clears `wants_room`; an owner that still wants room asks again */
    PsStatus status = ring_peek(ring, &channel->frame, error);
    if (status == PS_PENDING && channel->is_closed)
        return error_set(error, PS_UNAVAILABLE, "the server closed the connection");
    *framep = reader_of_piece(&channel->frame);
    return status;
}

static void consume(PsSocketChannel *channel)
{
    ring_consume(ring_of(channel));
}

static bool is_in_bulk(PsSocketChannel *channel)
{
    struct iovec frame;
    PsError error;
    return ring_of(channel)->header && ring_peek(ring_of(channel), &frame, &error) == PS_OK &&
           frame.iov_len >= MIN_BULK;
}

static PsStatus rest(PsSocketChannel *channel, PsTime now, PsError *error)
{
    ring_rest(ring_of(channel));
    channel->due = ring_of(channel)->holds_pages ? now + RING_REST : NEVER;
    return PS_OK;
}

static void free_channel(PsSocketChannel *channel)
{
    ring_clear(ring_of(channel));
    g_free(channel);
}

static bool has_news(PsSocketChannel *channel)
{
    const PsRing *ring = ring_of(channel);
    return ring->header && (ring_has_frame(ring) || (ring->wants_room && ring_has_room(ring)));
}

static void doze(PsSocketChannel *channel, bool dozes)
{
    if (ring_of(channel)->header)
        ring_doze(ring_of(channel), dozes);
}

static PsStatus dial_shm(PsRing *ring, const char *offer, PsError *error)
{
    const char *name = strchr(offer, ':') + 1, *slash = strchr(name, '/');
    struct sockaddr_un address = {AF_UNIX};
    if (!slash || (size_t)(slash - name) >= sizeof address.sun_path || strlen(slash + 1) != SHM_SECRET_LENGTH)
        return error_set(error, PS_UNAVAILABLE, "the server's offer is malformed");
    memcpy(address.sun_path + 1, name, (size_t)(slash - name));
    *ring = RING_ON(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)(slash - name));
    if (ring->socket >= 0 && connect(ring->socket, (struct sockaddr *)&address, length) == 0 &&
        send(ring->socket, slash + 1, SHM_SECRET_LENGTH, MSG_NOSIGNAL) == SHM_SECRET_LENGTH)
        return PS_OK;
    return error_set(error, PS_UNAVAILABLE, "%s",
                     errno == ECONNREFUSED ? "the server is on another host, or in another network namespace"
                                           : g_strerror(errno));
}

static PsStatus dial_mpi(PsRing *ring, const char *address, PsError *error)
{
    const PsMpiModule *module = NULL;
    TRY(mpi_module_load(&module, error));
    return module->dial((uint32_t)g_ascii_strtoull(address + strlen(MPI_PREFIX), NULL, 10), ring, error);
}

PsStatus ring_channel_dial(const char *address, PsSocketChannel **channelp, PsError *error)
{
    static const PsSocketChannelOps table = {
        .reserve = reserve,
        .send = send_frame,
        .fetch = fetch,
        .consume = consume,
        .is_in_bulk = is_in_bulk,
        .expire = rest,
        .free = free_channel,
        .has_news = has_news,
        .doze = doze,
        .pass_file = pass_file,
    };
    PsRingChannel *channel = g_new(PsRingChannel, 1);
    *channel = (PsRingChannel){.base = {.ops = &table, .awaited = POLLIN, .due = NEVER}, .ring = RING_ON(-1)};
    *channelp = &channel->base;
    PsStatus status =
        (g_str_has_prefix(address, SHM_PREFIX) ? dial_shm : dial_mpi)(&channel->ring, address, error);
    channel->base.socket = channel->ring.socket;
    return status;
}
