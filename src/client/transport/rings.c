/* Frames through rings: to a server on this host, or to the mpi module, which carries them on.
 *
 * wait() runs without the client's lock, so it looks at a list of channels of its own, which only dispatch()
 * changes. A channel that is hung up is therefore freed by the next dispatch(). */
#include "client/transport/rings.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client/transport/clock.h"
#include "common/base/spinner.h"
#include "common/wire/mpi_module.h"
#include "common/wire/transports.h"

#define POLL_EVERY 256 /* waits, so that a busy channel does not hide the others' sockets */

typedef struct {
    PsRing ring;
    PsChannelOwner owner;
    PsError failure; /* reported to the owner once the ring has no frame left */
    bool reported, hung_up;
} PsRingChannel;

typedef struct {
    PsTransport base;
    GPtrArray *channels;
    bool changed;
    PsTime rest_at;

    GPtrArray *watched; /* the channels that wait() looks at; wait() also owns the next three fields */
    GArray *polls;      /* a pollfd for each watched channel, and then one for `alarm` */
    PsSpinner spinner;
    unsigned n_waits;

    int alarm;
    atomic_bool kicked, sleeps;
} PsRings;

static void kick(PsTransport *base)
{
    PsRings *transport = (PsRings *)base;
    transport->kicked = true;
    if (transport->sleeps)
        eventfd_write(transport->alarm, 1);
}

/* ---- Channels ---- */

bool transport_rings_dials(const char *address)
{
    return g_str_has_prefix(address, SHM_PREFIX) || g_str_has_prefix(address, MPI_PREFIX);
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

static void *dial(PsTransport *base, const char *address, PsChannelOwner owner)
{
    PsRings *transport = (PsRings *)base;
    PsRingChannel *channel = g_new(PsRingChannel, 1);
    *channel = (PsRingChannel){RING_ON(-1), owner};
    PsError error;
    if ((g_str_has_prefix(address, SHM_PREFIX) ? dial_shm : dial_mpi)(&channel->ring, address, &error) !=
        PS_OK)
        channel->failure = error;
    g_ptr_array_add(transport->channels, channel);
    transport->changed = true;
    kick(base);
    return channel;
}

static uint8_t *reserve(PsTransport *base, void *object)
{
    PsRingChannel *channel = object;
    return channel->ring.header ? ring_reserve(&channel->ring) : NULL;
}

static void send_frame(PsTransport *base, void *object, size_t size)
{
    if (size)
        ring_send(&((PsRingChannel *)object)->ring, size);
}

static void hang_up(PsTransport *base, void *object)
{
    ((PsRingChannel *)object)->hung_up = ((PsRings *)base)->changed = true;
    kick(base);
}

static void free_channel(void *channel)
{
    ring_clear(&((PsRingChannel *)channel)->ring);
    g_free(channel);
}

/* ---- Waiting ---- */

static bool has_news(void *object)
{
    const PsRings *transport = object;
    for (size_t i = 0; i < transport->watched->len; i++) {
        const PsRingChannel *channel = transport->watched->pdata[i];
        const PsRing *ring = &channel->ring;
        if (channel->failure.status != PS_OK ||
            (ring->header && (ring_has_frame(ring) || (ring->wants_room && ring_has_room(ring)))))
            return true;
    }
    return transport->kicked;
}

static void doze(PsRings *transport, bool dozes)
{
    transport->sleeps = dozes;
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsRing *ring = &((PsRingChannel *)transport->watched->pdata[i])->ring;
        if (ring->header)
            ring_doze(ring, dozes);
    }
}

static void wait_for_news(PsTransport *base, PsTime timeout, bool eager)
{
    PsRings *transport = (PsRings *)base;
    if (spinner_wait(&transport->spinner, has_news, transport, eager ? timeout : 0) &&
        ++transport->n_waits % POLL_EVERY)
        return;
    if (transport->rest_at < NEVER)
        timeout = MIN(timeout, transport->rest_at - transport_clock(base));
    doze(transport, timeout > 0);
    timeout = has_news(transport) ? 0 : CLAMP(timeout, 0, 3600 * SECOND);
    ppoll((struct pollfd *)transport->polls->data, transport->polls->len,
          &(struct timespec){timeout / SECOND, timeout % SECOND * 1000}, NULL);
    doze(transport, false);
}

/* ---- Dispatching ---- */

/* Whether the last wait() found this file readable. */
static bool take_poll(PsRings *transport, size_t index)
{
    struct pollfd *poll = &g_array_index(transport->polls, struct pollfd, index);
    bool readable = poll->revents;
    poll->revents = 0;
    return readable;
}

static void read_socket(PsRingChannel *channel)
{
    PsError error;
    if (channel->ring.header && !ring_answer_bell(&channel->ring))
        error_format(&channel->failure, PS_UNAVAILABLE, "the server closed the connection");
    PsStatus status = channel->ring.header ? PS_OK : ring_accept(&channel->ring, &error);
    if (status != PS_OK && status != PS_PENDING)
        channel->failure = error;
}

/* One frame at a time, so that the owner can send in between. */
static void deliver(PsRingChannel *channel)
{
    PsRing *ring = &channel->ring;
    if (ring->wants_room)
        ring_reserve(ring); /* clears `wants_room`; an owner that still wants room asks again */
    struct iovec frame;
    if (ring->header && ring_peek(ring, &frame, &channel->failure) == PS_OK) {
        channel->owner.received(channel->owner.object, reader_of_piece(&frame));
        ring_consume(ring);
    } else if (channel->failure.status != PS_OK) {
        channel->reported = true;
        channel->owner.broken(channel->owner.object, &channel->failure, BLAME_ALL);
    }
}

static void watch_anew(PsRings *transport)
{
    g_ptr_array_set_size(transport->watched, 0);
    g_array_set_size(transport->polls, 0);
    for (guint i = transport->channels->len; i-- > 0;) {
        PsRingChannel *channel = transport->channels->pdata[i];
        if (channel->hung_up) {
            g_ptr_array_remove_index_fast(transport->channels, i);
        } else if (!channel->reported) {
            g_ptr_array_add(transport->watched, channel);
            g_array_append_val(transport->polls, ((struct pollfd){channel->ring.socket, POLLIN}));
        }
    }
    g_array_append_val(transport->polls, ((struct pollfd){transport->alarm, POLLIN}));
    transport->changed = false;
}

static void rest(PsRings *transport, PsTime now)
{
    bool due = now >= transport->rest_at, holds_pages = false;
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsRing *ring = &((PsRingChannel *)transport->watched->pdata[i])->ring;
        if (due && ring->header)
            ring_rest(ring);
        holds_pages |= ring->holds_pages;
    }
    if (due || transport->rest_at == NEVER)
        transport->rest_at = holds_pages ? now + RING_REST : NEVER;
}

static void dispatch(PsTransport *base)
{
    PsRings *transport = (PsRings *)base;
    if (transport->kicked)
        transport->kicked = false;
    if (take_poll(transport, transport->watched->len))
        eventfd_read(transport->alarm, &(eventfd_t){0});
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsRingChannel *channel = transport->watched->pdata[i];
        if (take_poll(transport, i) && channel->failure.status == PS_OK)
            read_socket(channel);
        if (!channel->hung_up)
            deliver(channel);
        transport->changed |= channel->reported;
    }
    if (transport->changed)
        watch_anew(transport);
    rest(transport, transport_clock(base));
}

static bool is_idle(PsTransport *base)
{
    return !((PsRings *)base)->channels->len;
}

static void free_transport(PsTransport *base)
{
    g_autofree PsRings *transport = (PsRings *)base;
    g_ptr_array_unref(transport->channels);
    g_ptr_array_unref(transport->watched);
    g_array_unref(transport->polls);
    close(transport->alarm);
}

PsTransport *transport_rings_new(void)
{
    static const PsTransportOps table = {
        .dial = dial,
        .reserve = reserve,
        .send = send_frame,
        .hang_up = hang_up,
        .wait = wait_for_news,
        .dispatch = dispatch,
        .kick = kick,
        .now = transport_clock,
        .free = free_transport,
        .is_idle = is_idle,
    };
    int alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (alarm < 0)
        return NULL;
    PsRings *transport = g_new(PsRings, 1);
    *transport = (PsRings){
        .base = {&table},
        .channels = g_ptr_array_new_with_free_func(free_channel),
        .rest_at = NEVER,
        .watched = g_ptr_array_new(),
        .polls = g_array_new(false, false, sizeof(struct pollfd)),
        .alarm = alarm,
    };
    watch_anew(transport);
    return &transport->base;
}
