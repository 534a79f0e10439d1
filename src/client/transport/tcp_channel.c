/* A client sends only a *window* of large frames ahead of what the server has read, as a ring does. TCP alone
 * would queue megabytes in the kernel, which leave the cache and hold up the frames behind them. */
#include "client/transport/tcp_channel.h"

#include <errno.h>
#include <netdb.h>
#include <poll.h>

#include "common/wire/tcp.h"
#include "common/wire/transports.h"

/* For the greeting, and again for the first frame. gRPC has just reached this host. */
#define CONNECT_TIMEOUT (5 * SECOND)
#define MIN_WINDOW 2               /* frames: one that is served, and one that waits */
#define FRAME_TIME ((PsTime)8)     /* microseconds that a frame takes on the fastest wire */
#define SERVING_TIME ((PsTime)500) /* microseconds of delay that are put down to the server */

typedef struct {
    PsSocketChannel base;
    PsSocket socket;
    char *where; /* "port 7165 of 10.0.0.2" */
    PsTcpGreeting expected, greeting;
    size_t n_greeted;

    size_t window, n_unacknowledged;
    PsTime sent_at;     /* of the frame whose reply is being timed, or 0 */
    PsTime least_delay; /* from the hello to the welcome, or from a frame to its acknowledgement */
    PsFrameBuffer *reserved;
    PsTcpWriter writer;
    PsError write_failure; /* reported once the frames that came before it are delivered */
    atomic_bool has_failed_write;
    bool in_bulk; /* the last frame that came was large */
    PsTcpReader reader;
} PsTcpChannel;

/* ---- Frames ---- */

static uint8_t *reserve(PsSocketChannel *base)
{
    PsTcpChannel *channel = (PsTcpChannel *)base;
    if (base->is_connecting || channel->writer.buffer || channel->n_unacknowledged >= channel->window)
        return NULL;
    return channel->reserved = frame_buffer_take();
}

/* The kernel knows the round trip best, but only as far as a forwarder, such as a sidecar or a tunnel. */
static size_t window_of(const PsTcpChannel *channel)
{
    PsTime round_trip = socket_least_round_trip(&channel->socket);
    return MIN_WINDOW + (size_t)(MAX(round_trip, channel->least_delay - SERVING_TIME) / FRAME_TIME);
}

static void note_sent(PsTcpChannel *channel)
{
    bool is_large = !tcp_frame_is_small(&channel->writer.head);
    if (!channel->sent_at && (channel->least_delay == NEVER || (is_large && !channel->n_unacknowledged)))
        channel->sent_at = g_get_monotonic_time();
    channel->n_unacknowledged += is_large;
}

static void note_received(PsTcpChannel *channel)
{
    bool acknowledges = tcp_reader_head(&channel->reader).acknowledges && channel->n_unacknowledged;
    channel->n_unacknowledged -= acknowledges;
    if (!channel->sent_at || (!acknowledges && channel->least_delay < NEVER))
        return;
    PsTime delay = g_get_monotonic_time() - channel->sent_at;
    channel->sent_at = 0;
    channel->least_delay = MIN(channel->least_delay, delay);
    channel->window = window_of(channel);
}

static PsHoles *holes(PsSocketChannel *base)
{
    return &((PsTcpChannel *)base)->writer.holes;
}

static void flush(PsTcpChannel *channel)
{
    PsStatus status = tcp_writer_flush(&channel->writer, &channel->socket, &channel->write_failure);
    if (status != PS_OK && status != PS_PENDING)
        channel->has_failed_write = true;
    short awaited = POLLIN | (status == PS_PENDING ? POLLOUT : 0);
    if (channel->base.awaited != awaited)
        channel->base.awaited = awaited;
}

static void send_frame(PsSocketChannel *base, size_t size)
{
    PsTcpChannel *channel = (PsTcpChannel *)base;
    if (!size) {
        frame_buffer_give(channel->reserved);
        return;
    }
    tcp_writer_take(&channel->writer, channel->reserved, size);
    note_sent(channel);
    flush(channel);
}

static void give_back(PsSocketChannel *base)
{
    PsTcpChannel *channel = (PsTcpChannel *)base;
    tcp_writer_give_back(&channel->writer);
    tcp_reader_give_back(&channel->reader);
}

static bool has_news(PsSocketChannel *base)
{
    const PsTcpChannel *channel = (PsTcpChannel *)base;
    return channel->reader.has_more || channel->has_failed_write;
}

static PsStatus read_frame(PsTcpChannel *channel, PsReader *framep, PsError *error)
{
    PsTcpOwner owner = {.place = channel->base.owner.place, .object = channel->base.owner.object};
    TRY(tcp_reader_read(&channel->reader, &channel->socket, owner, framep, error));
    note_received(channel);
    if (!tcp_reader_head(&channel->reader).n_records) { /* a bare acknowledgement */
        tcp_reader_consume(&channel->reader, &channel->socket);
        return PS_PENDING;
    }
    channel->in_bulk = framep->size >= MIN_BULK;
    channel->base.due = NEVER;
    return PS_OK;
}

static void consume(PsSocketChannel *base)
{
    PsTcpChannel *channel = (PsTcpChannel *)base;
    tcp_reader_consume(&channel->reader, &channel->socket);
}

static bool is_in_bulk(PsSocketChannel *base)
{
    const PsTcpChannel *channel = (PsTcpChannel *)base;
    if (base->is_connecting)
        return false;
    return base->events & POLLOUT ||
           ((base->events || has_news(base)) && (channel->in_bulk || channel->reader.large));
}

/* ---- Connecting ---- */

static PsStatus read_greeting(PsTcpChannel *channel, PsError *error)
{
    PsStatus status = socket_shake_hands(&channel->socket, error);
    channel->base.awaited = status == PS_PENDING ? channel->socket.awaited : POLLIN;
    TRY(status);
    for (size_t n_read = 0; channel->n_greeted < sizeof channel->greeting; channel->n_greeted += n_read) {
        struct iovec room = {(uint8_t *)&channel->greeting + channel->n_greeted,
                             sizeof channel->greeting - channel->n_greeted};
        TRY(socket_read(&channel->socket, &room, 1, &n_read, error));
        if (!n_read)
            return PS_PENDING;
    }
    if (memcmp(&channel->greeting, &channel->expected, sizeof channel->greeting) != 0)
        return error_set(error, PS_UNAVAILABLE, "another server answers there");
    channel->base.is_connecting = false;
    channel->base.due = g_get_monotonic_time() + CONNECT_TIMEOUT;
    return PS_OK;
}

static PsStatus name_place(const PsTcpChannel *channel, PsStatus status, PsError *error)
{
    return status == PS_OK || status == PS_PENDING ? status
                                                   : error_prefix(error, "%s is of no use", channel->where);
}

static PsStatus time_out(PsSocketChannel *base, PsTime now, PsError *error)
{
    return error_set(error, PS_UNAVAILABLE,
                     "%s does not answer; a firewall may be in the way, see psd --tcp-port",
                     ((PsTcpChannel *)base)->where);
}

static PsStatus fetch(PsSocketChannel *base, PsReader *framep, PsError *error)
{
    short events = base->events;
    PsTcpChannel *channel = (PsTcpChannel *)base;
    if (base->is_connecting)
        return events ? name_place(channel, read_greeting(channel, error), error) ?: PS_PENDING : PS_PENDING;
    if (events & POLLOUT && !channel->has_failed_write)
        flush(channel);
    PsStatus status = events & ~POLLOUT || has_news(base) ? read_frame(channel, framep, error) : PS_PENDING;
    return status == PS_PENDING && channel->has_failed_write ? error_pass(error, &channel->write_failure)
                                                             : status;
}

static void free_channel(PsSocketChannel *base)
{
    g_autofree PsTcpChannel *channel = (PsTcpChannel *)base;
    tcp_writer_clear(&channel->writer);
    tcp_reader_clear(&channel->reader);
    socket_clear(&channel->socket);
    g_free(channel->where);
}

static PsStatus begin_connecting(PsSocket *own, const char *ip, const char *port, PsError *error)
{
    struct addrinfo *found = NULL;
    int failure = getaddrinfo(
        ip, port, &(struct addrinfo){.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM},
        &found);
    if (failure)
        return error_set(error, PS_UNAVAILABLE, "%s", gai_strerror(failure));
    int file = socket(found->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int code = file >= 0 && connect(file, found->ai_addr, found->ai_addrlen) == 0 ? 0 : errno;
    freeaddrinfo(found);
    socket_init(own, file);
    return code && code != EINPROGRESS ? error_set(error, PS_UNAVAILABLE, "%s", g_strerror(code)) : PS_OK;
}

PsStatus tcp_channel_dial(const char *address, SSL_CTX *tls, PsSocketChannel **channelp, PsError *error)
{
    static const PsSocketChannelOps table = {
        .reserve = reserve,
        .send = send_frame,
        .fetch = fetch,
        .consume = consume,
        .is_in_bulk = is_in_bulk,
        .expire = time_out,
        .free = free_channel,
        .has_news = has_news,
        .holes = holes,
        .give_back = give_back,
    };
    g_auto(GStrv) parts = g_strsplit(address + strlen(TCP_PREFIX), "/", 4);
    const char *port = parts[0], *start = parts[1], *ip = parts[2], *host = parts[3];
    PsTcpChannel *channel = g_new0(PsTcpChannel, 1);
    channel->socket.file = -1;
    channel->window = MIN_WINDOW;
    channel->least_delay = NEVER;
    channel->where = g_strdup_printf("port %s of %s", port, ip);
    channel->expected = tcp_greeting(g_ascii_strtoull(start, NULL, 16));
    PsStatus status = begin_connecting(&channel->socket, ip, port, error);
    if (status == PS_OK && tls)
        status = socket_use_tls(&channel->socket, tls, host, error);
    channel->base = (PsSocketChannel){.ops = &table,
                                      .socket = channel->socket.file,
                                      .awaited = POLLOUT,
                                      .is_connecting = true,
                                      .due = g_get_monotonic_time() + CONNECT_TIMEOUT};
    *channelp = &channel->base;
    return name_place(channel, status, error);
}
