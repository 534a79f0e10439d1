/* How a few threads share many rings.
 *
 * Any thread serves any client, but a client has one thread at a time. A client is *idle*, *queued* or
 * *running*, and the server's lock guards the moves between these. `ready` records that there is news for
 * the client: an idle client is then queued, and a running one is queued again when its thread leaves it.
 * Only the thread that runs a client touches its connection, or frees it. Other threads leave a request in
 * one of the client's atomic flags, and make the client ready.
 *
 * A thread stays with its client, and spins for the next frame, until the client falls quiet or another
 * client is waiting with no thread idle. Before the thread leaves a quiet client it makes the ring doze, so
 * that the client's next frame rings the bell on the socket.
 *
 * Idle threads sleep in epoll, on all the sockets and on `alarm`, which stands for the queue. When no thread
 * is idle, nobody is in epoll, so the busy threads poll it every POLL_INTERVAL. epoll names clients by
 * number and not by pointer, since a client may have been freed by the time its event is read.
 *
 * The engine calls wake_client() with its own locks held. So the server's lock comes after all of those, and
 * nothing here calls into an exchange while holding it. */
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

#define POLL_INTERVAL ((PsTime)30) /* how often a busy thread looks for other clients, if none is idle */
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
    atomic_bool bell_rang, closed, rest_due; /* requests to the thread that runs the client */

    /* Guarded by the server's lock. */
    GList node;
    bool running, ready; /* the client is queued if it is ready and not running */
    bool holds_pages;    /* as the ring had it when the last thread left */
    PsTime secret_due;
} PsRingClient;

struct PsRingServer {
    PsClientTable *clients;
    PsRingBudget *budget;
    int epoll, alarm, listener;
    GArray *threads;
    unsigned max_spinning; /* no thread spins while more are busy, since the clients need cores too */
    atomic_uint n_idle, n_queued;
    atomic_bool stopping;
    _Atomic PsTime polled_at;
    PsTime rested_at;

    pthread_mutex_t lock; /* guards the fields below */
    GHashTable *by_number;
    GQueue queue;
    uint64_t next_number;
};

static PsStatus system_failure(PsError *error)
{
    return error_set(error, PS_IO, "cannot serve shared memory: %s", g_strerror(errno));
}

static bool add_to_epoll(PsRingServer *server, int file, uint64_t number)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.u64 = number}};
    return epoll_ctl(server->epoll, EPOLL_CTL_ADD, file, &event) == 0;
}

/* ---- The queue, which needs the server's lock ---- */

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

static void wake_idle_thread(PsRingServer *server)
{
    if (server->queue.length && server->n_idle)
        eventfd_write(server->alarm, 1);
}

static void wake_client(void *object)
{
    PsRingClient *client = object;
    LOCK(&client->server->lock);
    make_ready(client);
    if (client->server->queue.length == 1) /* a thread that takes a client wakes the next thread */
        wake_idle_thread(client->server);
}

/* ---- Clients ---- */

void ring_server_adopt(void *object, PsRing *ring)
{
    PsRingServer *server = object;
    PsRingClient *client = g_new(PsRingClient, 1);
    LOCK(&server->lock);
    *client = (PsRingClient){
        .server = server,
        .number = server->next_number++,
        .connection = {.ring = *ring,
                       .clients = server->clients,
                       .budget = server->budget,
                       .wake = wake_client,
                       .object = client},
        .secret_due = ring->header ? NEVER : server->clients->engine->clock.now + SECRET_TIMEOUT,
    };
    *ring = RING_ON(-1);
    g_hash_table_insert(server->by_number, &client->number, client);
    client->closed = !add_to_epoll(server, client->connection.ring.socket, client->number);
    make_ready(client);
    wake_idle_thread(server);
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
            *(event->events == EPOLLIN ? &client->bell_rang : &client->closed) = true;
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
    if (now - server->polled_at >= POLL_INTERVAL) {
        server->polled_at = now;
        struct epoll_event events[64];
        take_events(server, events, epoll_wait(server->epoll, events, G_N_ELEMENTS(events), 0));
        LOCK(&server->lock);
        wake_idle_thread(server); /* a thread that has just fallen idle would miss these events */
    }
    return server->n_queued || server->stopping;
}

static bool has_news(void *object)
{
    PsRingClient *client = object;
    return connection_is_ready(&client->connection) || is_needed_elsewhere(client->server);
}

/* Returns PS_PENDING if the client has fallen quiet, PS_OK if it has more work, and a failure if it is to be
 * freed. */
static PsStatus serve(PsRingClient *client, PsError *error)
{
    PsRingServer *server = client->server;
    PsRingConnection *connection = &client->connection;
    PsRing *ring = &connection->ring;
    if (ring->header)
        ring_doze(ring, false);
    if (ring->header && atomic_exchange(&client->bell_rang, false))
        ring_answer_bell(ring);
    PsStatus status = PS_OK;
    for (bool served = false; status == PS_OK; served = true) {
        if (client->closed)
            return error_set(error, PS_UNAVAILABLE, "the client has gone");
        if (client->rest_due && atomic_exchange(&client->rest_due, false) && ring->header)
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
    if (ring->small)
        ring_unmap_frames(ring);
    if (connection_is_ready(connection))
        return PS_OK;
    ring_doze(ring, true);
    return connection_is_ready(connection) || (exchange_has_work(connection->exchange) && !ring->wants_room)
               ? PS_OK
               : PS_PENDING;
}

/* Leaves `last`, which may be NULL, and takes the first queued client. After NULL, the calling thread counts
 * as idle. */
static PsRingClient *next_client(PsRingServer *server, PsRingClient *last, bool has_more)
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
    wake_idle_thread(server);
    return client;
}

static void *run_thread(void *object)
{
    PsRingServer *server = object;
    pthread_setname_np(pthread_self(), "psd-ring");
    PsStatus status = PS_OK;
    for (PsRingClient *client = NULL;
         (client = next_client(server, client, status == PS_OK)) || !server->stopping;) {
        if (!client) {
            struct epoll_event events[64];
            int n_events = epoll_wait(server->epoll, events, G_N_ELEMENTS(events), -1);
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
    eventfd_write(server->alarm, 1); /* wakes the next thread, which stops too */
    return NULL;
}

void ring_server_tick(PsRingServer *server)
{
    PsTime now = server->clients->engine->clock.now;
    if (now - server->rested_at < RING_REST)
        return;
    server->rested_at = now;
    if (server->listener >= 0)
        accept_all(server); /* the clients that found no free descriptor earlier */
    LOCK(&server->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, server->by_number);
    for (PsRingClient *client; g_hash_table_iter_next(&iterator, NULL, (void **)&client);) {
        if (client->running || (!client->holds_pages && now < client->secret_due))
            continue;
        *(client->holds_pages ? &client->rest_due : &client->closed) = true;
        make_ready(client);
    }
    wake_idle_thread(server);
}

/* ---- Starting and stopping ---- */

PsStatus ring_server_start(PsClientTable *clients, PsRingBudget *budget, unsigned n_threads,
                           PsRingServer **serverp, PsError *error)
{
    PsRingServer *server = *serverp = g_new(PsRingServer, 1);
    *server = (PsRingServer){
        .clients = clients,
        .budget = budget,
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), /* never read: every write is an edge */
        .listener = -1,
        .threads = g_array_new(false, true, sizeof(pthread_t)),
        .max_spinning = host_cores() / 2,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .by_number = g_hash_table_new(g_int64_hash, g_int64_equal),
        .next_number = FIRST_CLIENT,
    };
    if (!add_to_epoll(server, server->alarm, EVENT_ALARM))
        return system_failure(error);
    g_array_set_size(server->threads, n_threads);
    for (unsigned i = 0; i < n_threads; i++)
        if (pthread_create(&g_array_index(server->threads, pthread_t, i), NULL, run_thread, server) != 0)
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
        listen(server->listener, SOMAXCONN) != 0 || !add_to_epoll(server, server->listener, EVENT_LISTENER))
        return system_failure(error);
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
            ((PsRingClient *)node->data)->running = true; /* so that a late wake queues no client */
    }
    g_list_free_full(g_steal_pointer(&clients), (GDestroyNotify)free_client);
    close(server->listener);
    close(server->alarm);
    close(server->epoll);
    g_hash_table_unref(server->by_number);
    g_array_unref(server->threads);
    g_free(server);
}
