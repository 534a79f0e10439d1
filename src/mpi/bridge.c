#include "mpi/bridge.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "common/base/spinner.h"
#include "mpi/channel.h"

/* MPI has nothing to block on, so the thread naps, for a share of the time for which nothing has happened. */
#define NAP_SHARE 8
#define MIN_NAP ((PsTime)20)
#define MAX_NAP (4 * MILLISECOND)
/* A transfer moves only while MPI is called, so naps stay short until it has been stalled for this long. */
#define TRANSFER_TIME (50 * MILLISECOND)
#define SOCKET_POLL_PERIOD (10 * MILLISECOND) /* while the thread is too busy to nap */
#define TIMER_SLACK_NS 5000
#define MAX_HEADERS_AT_ONCE 64

/* A ring on its way to the module's thread in a trainer, or from it in a shard. */
typedef struct {
    GList node;
    int remote;
    PsRing ring;
} PsDial;

struct PsBridge {
    bool as_shard;
    GArray *remotes;
    int bell;
    atomic_bool has_requests; /* the loop has to call take_requests() */

    pthread_mutex_t lock; /* guards the next three lines */
    GQueue dials;
    PsMpiServer server;
    bool stopped, ending, cleanly;

    /* The thread's own. */
    PsMpiHeaders headers;
    GQueue channels;
    GHashTable *by_key;
    GHashTable *departed; /* the ranks of the trainers that have left */
    GArray *sockets;
    uint32_t last_number, max_number;
    bool leaving, abandoned, said_deserted;
};

PsStatus bridge_new(MPI_Comm world, bool as_shard, GArray *remotes, PsBridge **bridgep, PsError *error)
{
    int bell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (bell < 0) {
        g_array_unref(remotes);
        return error_set(error, PS_IO, "cannot start the mpi transport: %s", g_strerror(errno));
    }
    int *max_tag = NULL, found = false;
    mpi_require(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, &max_tag, &found));
    PsBridge *bridge = g_new(PsBridge, 1);
    *bridge = (PsBridge){
        .as_shard = as_shard,
        .remotes = remotes,
        .bell = bell,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .by_key = g_hash_table_new(NULL, NULL),
        .departed = g_hash_table_new(NULL, NULL),
        .sockets = g_array_new(false, false, sizeof(struct pollfd)),
        .max_number = (uint32_t)*max_tag,
    };
    headers_init(&bridge->headers, world);
    *bridgep = bridge;
    return PS_OK;
}

/* ---- For any thread ---- */

static void wake(PsBridge *bridge)
{
    bridge->has_requests = true;
    eventfd_write(bridge->bell, 1);
}

static void queue_dial(PsBridge *bridge, int remote, const PsRing *ring)
{
    PsDial *dial = g_new(PsDial, 1);
    *dial = (PsDial){.remote = remote, .ring = *ring};
    queue_append(&bridge->dials, &dial->node, dial);
    wake(bridge);
}

PsStatus bridge_dial(PsBridge *bridge, uint32_t shard, PsRing *ring, PsError *error)
{
    *ring = RING_ON(-1);
    if (bridge->as_shard || shard >= bridge->remotes->len)
        return error_set(error, PS_INVALID, "the MPI job has no shard %u for this process", shard);
    LOCK(&bridge->lock);
    if (bridge->ending)
        return error_set(error, PS_MISUSE, "this process has left the MPI job");
    PsRing ours;
    if (ring_pair(&ours, ring, error) != PS_OK) {
        ring_clear(&ours);
        return error->status;
    }
    queue_dial(bridge, g_array_index(bridge->remotes, int, shard), &ours);
    return PS_OK;
}

void bridge_serve(PsBridge *bridge, PsMpiServer server)
{
    LOCK(&bridge->lock);
    bridge->server = server;
    wake(bridge);
}

void bridge_stop(PsBridge *bridge)
{
    LOCK(&bridge->lock);
    bridge->stopped = true;
    wake(bridge);
}

void bridge_end(PsBridge *bridge, bool cleanly)
{
    LOCK(&bridge->lock);
    bridge->ending = true;
    bridge->cleanly = cleanly;
    wake(bridge);
}

/* ---- Channels ---- */

static void *key_of(int remote, uint32_t number)
{
    G_STATIC_ASSERT(sizeof(void *) == sizeof(uint64_t));
    return (void *)((uint64_t)remote << 32 | number);
}

static PsMpiChannel *find_channel(PsBridge *bridge, int remote, uint32_t number)
{
    return g_hash_table_lookup(bridge->by_key, key_of(remote, number));
}

static PsMpiChannel *add_channel(PsBridge *bridge, int remote, uint32_t number, const PsRing *ring)
{
    PsMpiChannel *channel = channel_new(&bridge->headers, remote, number, ring);
    queue_append(&bridge->channels, &channel->node, channel);
    g_hash_table_insert(bridge->by_key, key_of(remote, number), channel);
    return channel;
}

static bool is_deserted(const PsBridge *bridge)
{
    return g_hash_table_size(bridge->departed) >= bridge->remotes->len;
}

static void remove_channel(PsBridge *bridge, PsMpiChannel *channel)
{
    queue_unlink(&bridge->channels, &channel->node);
    g_hash_table_remove(bridge->by_key, key_of(channel->remote, channel->number));
    channel_free(channel);
    bridge->has_requests = true;
}

static void open_channel(PsBridge *bridge, PsDial *dial)
{
    do
        bridge->last_number = bridge->last_number % bridge->max_number + 1;
    while (find_channel(bridge, dial->remote, bridge->last_number));
    add_channel(bridge, dial->remote, bridge->last_number, &dial->ring);
    headers_send(&bridge->headers, dial->remote, (PsMpiHeader){HEADER_DIAL, bridge->last_number});
}

static void accept_channel(PsBridge *bridge, int remote, uint32_t number)
{
    PsRing ours, theirs;
    PsError error;
    bool made = ring_offer_pair(&ours, &theirs, &error) == PS_OK;
    PsMpiChannel *channel = add_channel(bridge, remote, number, &ours);
    if (made) {
        LOCK(&bridge->lock);
        queue_dial(bridge, remote, &theirs);
    } else {
        g_warning("MPI rank %d is turned away: %s", remote, error.message);
        ring_clear(&theirs);
        channel_cut(channel);
    }
}

static void note_departure(PsBridge *bridge, int remote)
{
    g_hash_table_add(bridge->departed, key_of(remote, 1));
    for (GList *node = bridge->channels.head; node; node = node->next) {
        PsMpiChannel *channel = node->data;
        channel->remote_left |= channel->remote == remote;
    }
    bridge->has_requests = true;
}

/* A header that makes no sense is dropped. */
static void take_header(PsBridge *bridge, int remote, PsMpiHeader header)
{
    PsMpiChannel *channel = find_channel(bridge, remote, header.channel);
    bool is_new = !channel && header.channel != HEADER_TAG && header.channel <= bridge->max_number;
    if (channel && (header.kind == HEADER_FRAME || header.kind == HEADER_HANG_UP))
        channel_take_header(channel, header);
    else if (bridge->as_shard && header.kind == HEADER_DIAL && is_new)
        accept_channel(bridge, remote, header.channel);
    else if (bridge->as_shard && header.kind == HEADER_LEAVE)
        note_departure(bridge, remote);
}

/* ---- What other threads have asked for ---- */

static void leave(PsBridge *bridge)
{
    for (GList *node = bridge->channels.head; node; node = node->next) {
        channel_cut(node->data);
        channel_advance(node->data);
    }
    for (size_t i = 0; !bridge->as_shard && i < bridge->remotes->len; i++)
        headers_send(&bridge->headers, g_array_index(bridge->remotes, int, i), (PsMpiHeader){HEADER_LEAVE});
    bridge->leaving = true;
}

static void take_requests(PsBridge *bridge)
{
    LOCK(&bridge->lock);
    bridge->has_requests = false;
    bool serving = bridge->server.accept && !bridge->stopped;
    while (bridge->dials.length && (!bridge->as_shard || serving || bridge->stopped)) {
        g_autofree PsDial *dial = queue_shift(&bridge->dials);
        if (!bridge->as_shard)
            open_channel(bridge, dial);
        else if (serving)
            bridge->server.accept(bridge->server.object, &dial->ring);
        else
            ring_clear(&dial->ring);
    }
    if (serving && is_deserted(bridge) && !bridge->channels.length && !bridge->said_deserted) {
        bridge->said_deserted = true;
        bridge->server.deserted(bridge->server.object);
    }
    if (bridge->ending && (!bridge->cleanly || (bridge->as_shard && !is_deserted(bridge))))
        bridge->abandoned = true;
    else if (bridge->ending && !bridge->leaving)
        leave(bridge);
}

/* ---- The loop ---- */

static bool advance(void *object)
{
    PsBridge *bridge = object;
    bool moved = bridge->has_requests;
    if (moved)
        take_requests(bridge);
    int remote = 0;
    PsMpiHeader header;
    for (int i = 0; i < MAX_HEADERS_AT_ONCE && headers_receive(&bridge->headers, &remote, &header); i++) {
        take_header(bridge, remote, header);
        moved = true;
    }
    QUEUE_EACH (node, &bridge->channels) {
        moved |= channel_advance(node->data);
        if (channel_is_over(node->data))
            remove_channel(bridge, node->data);
    }
    headers_flush(&bridge->headers);
    return moved;
}

static void doze(PsBridge *bridge, bool dozes)
{
    for (GList *node = bridge->channels.head; node; node = node->next) {
        PsMpiChannel *channel = node->data;
        if (!channel->user_gone)
            ring_doze(&channel->ring, dozes);
    }
}

/* Waits for a bell, and finds the users that have hung up. */
static void watch_sockets(PsBridge *bridge, PsTime timeout)
{
    g_array_set_size(bridge->sockets, bridge->channels.length + 1);
    struct pollfd *sockets = (void *)bridge->sockets->data, *next = sockets;
    for (GList *node = bridge->channels.head; node; node = node->next) {
        const PsMpiChannel *channel = node->data;
        *next++ = (struct pollfd){channel->user_gone ? -1 : channel->ring.socket, POLLIN};
    }
    *next = (struct pollfd){bridge->bell, POLLIN};
    if (ppoll(sockets, bridge->sockets->len, &(struct timespec){.tv_nsec = timeout * 1000}, NULL) <= 0)
        return;
    if (next->revents)
        eventfd_read(bridge->bell, &(eventfd_t){0});
    for (GList *node = bridge->channels.head; node; node = node->next) {
        PsMpiChannel *channel = node->data;
        if (sockets++->revents && !ring_answer_bell(&channel->ring))
            channel->user_gone = true;
    }
}

static PsTime nap_after(const PsBridge *bridge, PsTime idle)
{
    for (GList *node = bridge->channels.head; node && idle < TRANSFER_TIME; node = node->next)
        if (channel_is_transferring(node->data))
            return MIN_NAP;
    return CLAMP(idle / NAP_SHARE, MIN_NAP, MAX_NAP);
}

/* Returns true, without napping, if something happened just before. */
static bool nap(PsBridge *bridge, PsTime idle)
{
    doze(bridge, true);
    bool moved = advance(bridge);
    if (!moved)
        watch_sockets(bridge, nap_after(bridge, idle));
    doze(bridge, false);
    return moved;
}

static void rest(PsBridge *bridge)
{
    for (GList *node = bridge->channels.head; node; node = node->next) {
        PsMpiChannel *channel = node->data;
        if (channel->receiving == MPI_REQUEST_NULL)
            ring_rest(&channel->ring);
    }
}

bool bridge_run(PsBridge *bridge)
{
    prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    PsSpinner spinner = {0};
    PsTime last_move = g_get_monotonic_time(), last_poll = last_move, last_rest = last_move;
    bool moved = false;
    while (!bridge->leaving || bridge->channels.length || !headers_flush(&bridge->headers)) {
        if (bridge->abandoned)
            return false;
        moved = moved ? spinner_wait(&spinner, advance, bridge, NEVER) : advance(bridge);
        PsTime now = g_get_monotonic_time();
        moved = moved || nap(bridge, now - last_move);
        if (moved)
            last_move = now;
        if (moved && now - last_poll >= SOCKET_POLL_PERIOD) {
            watch_sockets(bridge, 0);
            last_poll = now;
        }
        if (now - last_rest >= RING_REST) {
            rest(bridge);
            last_rest = now;
        }
    }
    headers_close(&bridge->headers);
    return true;
}
