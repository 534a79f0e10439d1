/* Any thread serves any client, so one that applies a long step holds up nobody else. A thread stays with its
 * client, and spins for the next frame, until the client falls quiet or another finds no thread free. Idle
 * threads sleep in epoll, which names clients by number, since one may be gone when its event is read. */
#include "server/frontend/rings/ring_server.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/base/host.h"
#include "common/base/spinner.h"
#include "server/frontend/rings/connection.h"

#define LOOK_AROUND ((PsTime)30) /* how often a busy thread looks for other clients, if none is idle */
#define SECRET_TIMEOUT (10 * SECOND)

enum {
    EVENT_ALARM,
    EVENT_LISTENER,
    FIRST_CLIENT
};

typedef struct {
    PsRingServer *server;
    uint64_t number;
    PsRingConnection connection;
    PsSpinner spinner;
    atomic_bool rang, closed, rests; /* what its next thread is to see to */

    /* Guarded by the server's lock. */
    GList node;
    bool running, ready; /* it is in the queue if it is ready and not running */
    bool holds_pages;
    PsTime secret_due;
} PsRingClient;

struct PsRingServer {
    PsClientTable *clients;
    int events, alarm, listener;
    GArray *threads;
    unsigned max_spinning; /* the clients need cores too */
    atomic_uint n_idle, n_queued;
    atomic_bool stopping;
    _Atomic PsTime looked_at;
    PsTime rested_at;

    pthread_mutex_t lock; /* guards the rest */
    GHashTable *by_number;
    GQueue queue;
    uint64_t next_number;
};

static PsStatus failure(PsError *error)
{
    return error_set(error, PS_IO, "cannot serve shared memory: %s", g_strerror(errno));
}

static bool watch(PsRingServer *server, int file, uint64_t number)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.u64 = number}};
    return epoll_ctl(server->events, EPOLL_CTL_ADD, file, &event) == 0;
}

/* ---- The queue. The server is locked. ---- */

static void enqueue(PsRingClient *client)
{
    queue_append(&client->server->queue, &client->node, client);
    client->server->n_queued++;
}

static void make_ready(PsRingClient *client)
{
    if (!client->ready && !client->running)
        enqueue(client);
    client->ready = true;
}

static void call_for_help(PsRingServer *server)
{
    if (server->queue.length && server->n_idle)
        eventfd_write(server->alarm, 1);
}

static void wake(void *object)
{
    PsRingClient *client = object;
    LOCK(&client->server->lock);
    make_ready(client);
    if (client->server->queue.length == 1) /* whoever takes that one calls the next thread */
        call_for_help(client->server);
}

/* ---- Clients ---- */

void ring_server_adopt(void *object, PsRing *ring)
{
    PsRingServer *server = object;
    PsRingClient *client = g_new(PsRingClient, 1);
    LOCK(&server->lock);
    *client =
        (PsRingClient){server,
                       server->next_number++,
                       {*ring, server->clients, wake, client},
                       .secret_due = ring->header ? NEVER : server->clients->engine->now + SECRET_TIMEOUT};
    *ring = RING_ON(-1);
    g_hash_table_insert(server->by_number, &client->number, client);
    client->closed = !watch(server, client->connection.ring.socket, client->number);
    make_ready(client);
    call_for_help(server);
}

static void accept_all(PsRingServer *server)
{
    for (int socket; (socket = accept4(server->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;)
        ring_server_adopt(server, &RING_ON(socket));
}

static void free_client(PsRingClient *client)
{
    {
        LOCK(&client->server->lock);
        g_hash_table_remove(client->server->by_number, &client->number);
    }
    connection_clear(&client->connection);
    g_free(client);
}

/* Queues the clients whose sockets have news. */
static void take_events(PsRingServer *server, const struct epoll_event *events, int n_events)
{
    for (const struct epoll_event *event = events; event < events + n_events; event++) {
        uint64_t number = event->data.u64;
        if (number == EVENT_LISTENER)
            accept_all(server);
        LOCK(&server->lock);
        PsRingClient *client = g_hash_table_lookup(server->by_number, &number);
        if (client) {
            *(event->events == EPOLLIN ? &client->rang : &client->closed) = true;
            make_ready(client);
        }
    }
}

/* ---- Threads ---- */

static bool is_needed_elsewhere(PsRingServer *server)
{
    if (server->n_idle || server->n_queued)
        return !server->n_idle || server->stopping;
    PsTime now = g_get_monotonic_time();
    if (now - server->looked_at >= LOOK_AROUND) {
        server->looked_at = now;
        struct epoll_event events[64];
        take_events(server, events, epoll_wait(server->events, events, G_N_ELEMENTS(events), 0));
        LOCK(&server->lock);
        call_for_help(server); /* a thread may have fallen idle, whose news this one has just taken */
    }
    return server->n_queued || server->stopping;
}

static bool has_news(void *object)
{
    PsRingClient *client = object;
    return connection_is_ready(&client->connection) || is_needed_elsewhere(client->server);
}

/* Returns PS_PENDING if the client has fallen quiet, and PS_OK if it has more. */
static PsStatus serve(PsRingClient *client, PsError *error)
{
    PsRingServer *server = client->server;
    PsRingConnection *connection = &client->connection;
    PsRing *ring = &connection->ring;
    if (ring->header)
        ring_doze(ring, false);
    if (ring->header && atomic_exchange(&client->rang, false))
        ring_answer_bell(ring);
    PsStatus status = PS_OK;
    for (bool served = false; status == PS_OK; served = true) {
        if (client->closed)
            return error_set(error, PS_UNAVAILABLE, "the client has gone");
        if (client->rests && atomic_exchange(&client->rests, false) && ring->header)
            ring_rest(ring);
        status = connection_advance(connection, error);
        if (status != PS_OK && (status != PS_PENDING || !ring->header))
            return status;
        bool spins = served && server->threads->len - server->n_idle <= server->max_spinning;
        if (status == PS_PENDING && spins && spinner_wait(&client->spinner, has_news, client, NEVER))
            status = PS_OK;
        if (is_needed_elsewhere(server))
            break;
    }
    if (connection_is_ready(connection))
        return PS_OK;
    ring_doze(ring, true);
    return connection_is_ready(connection) || (exchange_has_work(connection->exchange) && !ring->wants_room)
               ? PS_OK
               : PS_PENDING;
}

/* Gives the last client back, if there is one, and takes the next. NULL means that this thread is idle. */
static PsRingClient *swap(PsRingServer *server, PsRingClient *last, bool has_more)
{
    LOCK(&server->lock);
    if (last) {
        last->running = false;
        last->ready |= has_more;
        last->holds_pages = last->connection.ring.holds_pages;
        last->secret_due = last->connection.exchange ? NEVER : last->secret_due;
        if (last->ready)
            enqueue(last);
    }
    PsRingClient *client = server->stopping ? NULL : queue_shift(&server->queue);
    server->n_idle += !client;
    if (!client)
        return NULL;
    server->n_queued--;
    client->ready = false;
    client->running = true;
    call_for_help(server);
    return client;
}

static void *work(void *object)
{
    PsRingServer *server = object;
    pthread_setname_np(pthread_self(), "psd-ring");
    PsStatus status = PS_OK;
    for (PsRingClient *client = NULL;
         (client = swap(server, client, status == PS_OK)) || !server->stopping;) {
        if (!client) {
            struct epoll_event events[64];
            int n_events = epoll_wait(server->events, events, G_N_ELEMENTS(events), -1);
            server->n_idle--;
            take_events(server, events, n_events);
            continue;
        }
        PsError error;
        status = serve(client, &error);
        if (status == PS_PROTOCOL)
            g_warning("a client on this host is cut off: %s", error.message);
        if (status != PS_OK && status != PS_PENDING)
            free_client(g_steal_pointer(&client));
    }
    eventfd_write(server->alarm, 1); /* for the next thread */
    return NULL;
}

void ring_server_tick(PsRingServer *server)
{
    PsTime now = server->clients->engine->now;
    if (now - server->rested_at < RING_REST)
        return;
    server->rested_at = now;
    if (server->listener >= 0)
        accept_all(server); /* those for which there was no file to spare */
    LOCK(&server->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, server->by_number);
    for (PsRingClient *client; g_hash_table_iter_next(&iterator, NULL, (void **)&client);) {
        if (client->running || (!client->holds_pages && now < client->secret_due))
            continue;
        *(client->holds_pages ? &client->rests : &client->closed) = true;
        make_ready(client);
    }
    call_for_help(server);
}

/* ---- Beginning and end ---- */

PsStatus ring_server_start(PsClientTable *clients, unsigned n_threads, PsRingServer **serverp, PsError *error)
{
    PsRingServer *server = *serverp = g_new(PsRingServer, 1);
    *server = (PsRingServer){
        .clients = clients,
        .events = epoll_create1(EPOLL_CLOEXEC),
        .alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), /* never read: every write is an edge */
        .listener = -1,
        .threads = g_array_new(false, true, sizeof(pthread_t)),
        .max_spinning = host_cores() / 2,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .by_number = g_hash_table_new(g_int64_hash, g_int64_equal),
        .next_number = FIRST_CLIENT,
    };
    if (!watch(server, server->alarm, EVENT_ALARM))
        return failure(error);
    g_array_set_size(server->threads, n_threads);
    for (unsigned i = 0; i < n_threads; i++)
        if (pthread_create(&g_array_index(server->threads, pthread_t, i), NULL, work, server) != 0)
            g_error("cannot start %u threads", n_threads);
    return PS_OK;
}

PsStatus ring_server_listen(PsRingServer *server, PsError *error)
{
    char *offer = server->clients->shm_offer =
        g_strdup_printf(SHM_PREFIX "%016" PRIx64, server->clients->engine->start);
    const char *name = strchr(offer, ':') + 1;
    struct sockaddr_un address = {AF_UNIX};
    socklen_t length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 +
                                   g_strlcpy(address.sun_path + 1, name, sizeof address.sun_path - 1));
    server->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->listener < 0 || bind(server->listener, (struct sockaddr *)&address, length) != 0 ||
        listen(server->listener, SOMAXCONN) != 0 || !watch(server, server->listener, EVENT_LISTENER))
        return failure(error);
    return PS_OK;
}

void ring_server_stop(PsRingServer *server)
{
    server->stopping = true;
    eventfd_write(server->alarm, 1);
    for (size_t i = 0; i < server->threads->len; i++)
        pthread_join(g_array_index(server->threads, pthread_t, i), NULL);
    g_autoptr(GList) clients = g_hash_table_get_values(server->by_number);
    {
        LOCK(&server->lock);
        for (GList *node = clients; node; node = node->next)
            ((PsRingClient *)node->data)->running = true; /* so that none is queued any more */
    }
    g_list_free_full(g_steal_pointer(&clients), (GDestroyNotify)free_client);
    close(server->listener);
    close(server->alarm);
    close(server->events);
    g_hash_table_unref(server->by_number);
    g_array_unref(server->threads);
    g_free(server);
}
