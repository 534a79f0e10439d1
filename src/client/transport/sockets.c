/* wait() runs without the client's lock, so it looks at a list of channels of its own, which only dispatch()
 * changes. A channel that is hung up is therefore freed by the next dispatch().
 *
 * A spinning wait() sees a ring's news in memory, and polls only if there is a channel of another kind. */
#include "client/transport/sockets.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/transport/clock.h"
#include "client/transport/ring_channel.h"
#include "client/transport/tcp_channel.h"
#include "common/base/spinner.h"
#include "common/wire/transports.h"

#define POLL_EVERY 256 /* waits, so that a busy ring does not hide the sockets */

typedef struct {
    PsTransport base;
    const PsCertificates *certificates; /* or NULL */
    PsWorkers *workers;                 /* or NULL */
    GPtrArray *channels, *in_bulk;
    bool changed;

    GPtrArray *watched; /* the channels that wait() looks at; wait() also owns the next five fields */
    GArray *polls;      /* a pollfd for each watched channel, and then one for `alarm` */
    bool must_poll;     /* some channel has news only on its socket */
    PsTime due;
    PsSpinner spinner;
    unsigned n_waits;

    int alarm;
    atomic_bool kicked, sleeps;
} PsSockets;

static void kick(PsTransport *base)
{
    PsSockets *transport = (PsSockets *)base;
    transport->kicked = true;
    if (transport->sleeps)
        eventfd_write(transport->alarm, 1);
}

/* ---- Channels ---- */

bool transport_sockets_dials(const char *address)
{
    return g_str_has_prefix(address, SHM_PREFIX) || g_str_has_prefix(address, MPI_PREFIX) ||
           g_str_has_prefix(address, TCP_PREFIX);
}

static void *dial(PsTransport *base, const char *address, PsChannelOwner owner)
{
    PsSockets *transport = (PsSockets *)base;
    SSL_CTX *tls = transport->certificates ? transport->certificates->context : NULL;
    PsSocketChannel *channel = NULL;
    PsError error;
    if ((g_str_has_prefix(address, TCP_PREFIX) ? tcp_channel_dial(address, tls, &channel, &error)
                                               : ring_channel_dial(address, &channel, &error)) != PS_OK)
        channel->failure = error;
    channel->owner = owner;
    g_ptr_array_add(transport->channels, channel);
    transport->changed = true;
    kick(base);
    return channel;
}

static uint8_t *reserve(PsTransport *base, void *object)
{
    PsSocketChannel *channel = object;
    return channel->failure.status == PS_OK ? channel->ops->reserve(channel) : NULL;
}

static void send_frame(PsTransport *base, void *object, size_t size)
{
    PsSocketChannel *channel = object;
    short awaited = channel->awaited;
    channel->ops->send(channel, size);
    if (channel->awaited != awaited)
        kick(base);
}

static void hang_up(PsTransport *base, void *object)
{
    ((PsSocketChannel *)object)->hung_up = ((PsSockets *)base)->changed = true;
    kick(base);
}

static bool is_connecting(PsTransport *base, void *channel)
{
    return ((PsSocketChannel *)channel)->is_connecting;
}

static bool pass_file(PsTransport *base, void *object, int file)
{
    PsSocketChannel *channel = object;
    return channel->ops->pass_file && channel->ops->pass_file(channel, file);
}

static PsHoles *holes(PsTransport *base, void *object)
{
    PsSocketChannel *channel = object;
    return channel->ops->holes ? channel->ops->holes(channel) : NULL;
}

static void give_back(PsTransport *base, void *object)
{
    PsSocketChannel *channel = object;
    if (channel->ops->give_back)
        channel->ops->give_back(channel);
}

static void free_channel(void *channel)
{
    ((PsSocketChannel *)channel)->ops->free(channel);
}

/* ---- Waiting ---- */

static struct pollfd *poll_at(const PsSockets *transport, size_t index)
{
    return &g_array_index(transport->polls, struct pollfd, index);
}

static bool poll_sockets(PsSockets *transport, PsTime timeout)
{
    for (size_t i = 0; i < transport->watched->len; i++)
        poll_at(transport, i)->events = ((PsSocketChannel *)transport->watched->pdata[i])->awaited;
    struct timespec span = {timeout / SECOND, timeout % SECOND * 1000};
    return ppoll(poll_at(transport, 0), transport->polls->len, &span, NULL) > 0;
}

static bool has_news_in_memory(const PsSockets *transport)
{
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsSocketChannel *channel = transport->watched->pdata[i];
        if (channel->failure.status != PS_OK || channel->ops->has_news(channel))
            return true;
    }
    return transport->kicked;
}

static bool has_news(void *object)
{
    PsSockets *transport = object;
    return (transport->must_poll && poll_sockets(transport, 0)) || has_news_in_memory(transport);
}

static void doze(PsSockets *transport, bool dozes)
{
    transport->sleeps = dozes;
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsSocketChannel *channel = transport->watched->pdata[i];
        if (channel->ops->doze)
            channel->ops->doze(channel, dozes);
    }
}

static void wait_for_news(PsTransport *base, PsTime timeout, bool eager)
{
    PsSockets *transport = (PsSockets *)base;
    if (spinner_wait(&transport->spinner, has_news, transport, eager ? timeout : 0) &&
        (transport->must_poll || ++transport->n_waits % POLL_EVERY))
        return;
    if (transport->due < NEVER)
        timeout = MIN(timeout, transport->due - transport_clock(base));
    if (timeout <= 0 && transport->must_poll)
        return;
    doze(transport, timeout > 0);
    poll_sockets(transport, has_news_in_memory(transport) ? 0 : CLAMP(timeout, 0, 3600 * SECOND));
    doze(transport, false);
}

/* ---- Dispatching ---- */

/* What the last wait() found on this file. */
static short take_events(PsSockets *transport, size_t index)
{
    short events = poll_at(transport, index)->revents;
    poll_at(transport, index)->revents = 0;
    return events;
}

static bool is_failure(PsStatus status)
{
    return status != PS_OK && status != PS_PENDING;
}

static void fetch(PsSocketChannel *channel)
{
    PsError error;
    PsStatus status = channel->ops->fetch(channel, &channel->frame, &error);
    channel->is_fetched = true;
    channel->has_frame = status == PS_OK;
    if (is_failure(status))
        channel->failure = error;
}

static bool is_working(const PsSocketChannel *channel)
{
    return !channel->hung_up && channel->failure.status == PS_OK;
}

static void fetch_and_decode(void *channels, size_t index)
{
    PsSocketChannel *channel = ((GPtrArray *)channels)->pdata[index];
    fetch(channel);
    if (channel->has_frame && channel->owner.decode)
        channel->owner.decode(channel->owner.object, channel->frame);
}

static void fetch_side_by_side(PsSockets *transport)
{
    g_ptr_array_set_size(transport->in_bulk, 0);
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsSocketChannel *channel = transport->watched->pdata[i];
        if (is_working(channel) && channel->ops->is_in_bulk(channel))
            g_ptr_array_add(transport->in_bulk, channel);
    }
    if (transport->in_bulk->len > 1)
        workers_run(transport->workers, fetch_and_decode, transport->in_bulk, transport->in_bulk->len);
}

static void deliver(PsSocketChannel *channel, PsTime now)
{
    if (is_working(channel) && !channel->is_fetched)
        fetch(channel);
    if (is_working(channel) && channel->has_frame) {
        channel->owner.received(channel->owner.object, channel->frame);
        channel->ops->consume(channel);
    }
    channel->is_fetched = false;
    PsError error;
    if (is_working(channel) && now >= channel->due && channel->ops->expire(channel, now, &error) != PS_OK)
        channel->failure = error;
    channel->reported = channel->failure.status != PS_OK;
    if (channel->reported && !channel->hung_up)
        channel->owner.broken(channel->owner.object, &channel->failure, BLAME_ALL);
}

static void watch_anew(PsSockets *transport)
{
    g_ptr_array_set_size(transport->watched, 0);
    g_array_set_size(transport->polls, 0);
    transport->must_poll = false;
    for (guint i = transport->channels->len; i-- > 0;) {
        PsSocketChannel *channel = transport->channels->pdata[i];
        if (channel->hung_up) {
            g_ptr_array_remove_index_fast(transport->channels, i);
        } else if (!channel->reported) {
            g_ptr_array_add(transport->watched, channel);
            g_array_append_val(transport->polls, ((struct pollfd){channel->socket}));
            transport->must_poll |= !channel->ops->doze;
            transport->due = MIN(transport->due, channel->due);
        }
    }
    g_array_append_val(transport->polls, ((struct pollfd){transport->alarm, POLLIN}));
    transport->changed = false;
}

static void dispatch(PsTransport *base)
{
    PsSockets *transport = (PsSockets *)base;
    if (transport->kicked)
        transport->kicked = false;
    if (take_events(transport, transport->watched->len))
        eventfd_read(transport->alarm, &(eventfd_t){0});
    for (size_t i = 0; i < transport->watched->len; i++)
        ((PsSocketChannel *)transport->watched->pdata[i])->events = take_events(transport, i);
    if (transport->workers)
        fetch_side_by_side(transport);
    PsTime now = transport_clock(base);
    transport->due = NEVER;
    for (size_t i = 0; i < transport->watched->len; i++) {
        PsSocketChannel *channel = transport->watched->pdata[i];
        deliver(channel, now);
        transport->changed |= channel->reported;
        transport->due = MIN(transport->due, channel->due);
    }
    if (transport->changed)
        watch_anew(transport);
}

static bool is_idle(PsTransport *base)
{
    return !((PsSockets *)base)->channels->len;
}

static void free_transport(PsTransport *base)
{
    g_autofree PsSockets *transport = (PsSockets *)base;
    g_ptr_array_unref(transport->channels);
    g_ptr_array_unref(transport->in_bulk);
    g_ptr_array_unref(transport->watched);
    g_array_unref(transport->polls);
    close(transport->alarm);
}

PsTransport *transport_sockets_new(const PsCertificates *certificates, PsWorkers *workers)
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
        .is_connecting = is_connecting,
        .pass_file = pass_file,
        .holes = holes,
        .give_back = give_back,
    };
    int alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (alarm < 0)
        return NULL;
    PsSockets *transport = g_new(PsSockets, 1);
    *transport = (PsSockets){
        .base = {&table},
        .certificates = certificates,
        .channels = g_ptr_array_new_with_free_func(free_channel),
        .workers = workers,
        .in_bulk = g_ptr_array_new(),
        .watched = g_ptr_array_new(),
        .polls = g_array_new(false, false, sizeof(struct pollfd)),
        .due = NEVER,
        .alarm = alarm,
    };
    watch_anew(transport);
    return &transport->base;
}
