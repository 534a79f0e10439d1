/* How a few threads share many connections.
 *
 * Any thread serves any client, but a client has one thread at a time. A client is *idle*, *queued* or
 * *running*, and the poller's lock guards the moves between these. `ready` records that there is news for
 * the client: an idle client is then queued, and a running one is queued again when its thread leaves it.
 * Only the thread that runs a client touches its connection, or frees it. Other threads leave a request in
 * one of the client's atomic flags, and make the client ready.
 *
 * A thread stays with its client, and spins for the next frame, until the client falls quiet or another
 * client is waiting with no thread idle. While it spins, the client's frames must wake no other thread. So
 * a ring rings its bell only between turns, and a socket that carries frames is in epoll only between turns.
 *
 * Idle threads sleep in epoll, on all the sockets and on `alarm`, which stands for the queue. When no thread
 * is idle, nobody is in epoll, so the busy threads poll it every POLL_INTERVAL. epoll names clients by
 * number and not by pointer, since a client may have been freed by the time its event is read.
 *
 * The engine calls wake_client() with its own locks held. So the poller's lock comes after all of those, and
 * nothing here calls into an exchange while holding it. */
#include "server/frontend/poller.h"

#include <errno.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/host.h"
#include "common/base/spinner.h"
#include "common/wire/ring.h"

#define POLL_INTERVAL ((PsTime)30) /* how often a busy thread looks for other clients, if none is idle */
#define TURN_FRAMES \
    8 /* that a client is served before one that waits, since changing clients costs cache misses */
#define ADMISSION_TIMEOUT (10 * SECOND)

enum {
    EVENT_ALARM,
    EVENT_LISTENER,
    FIRST_CLIENT
};

typedef struct {
    PsPoller *poller;
    uint64_t number;
    PsConnection *connection;
    PsSpinner spinner;
    atomic_bool was_readable, closed, rest_due; /* requests to the thread that runs the client */

    /* Guarded by the poller's lock. */
    GList node;
    bool running, ready; /* the client is queued if it is ready and not running */
    bool wants_rest;     /* as the connection had it when the last thread left */
    PsTime admission_due;
} PsPolled;

typedef struct PsPort {
    int socket;
    PsAccept accept;
    void *object;
    struct PsPort *next;
} PsPort;

struct PsPoller {
    const PsClock *clock;
    PsPort *_Atomic ports; /* a list that only grows, at its head */
    int epoll, alarm;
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
    return error_set(error, PS_IO, "cannot poll sockets: %s", g_strerror(errno));
}

static bool add_to_epoll(PsPoller *poller, int file, uint64_t number)
{
    struct epoll_event event = {EPOLLIN | EPOLLRDHUP | EPOLLET, {.u64 = number}};
    return epoll_ctl(poller->epoll, EPOLL_CTL_ADD, file, &event) == 0;
}

/* For a socket that carries frames: epoll reports it once, when one of these events holds. */
static bool watch_once(const PsPolled *client, int operation, uint32_t events)
{
    struct epoll_event event = {events | EPOLLRDHUP | EPOLLONESHOT, {.u64 = client->number}};
    return epoll_ctl(client->poller->epoll, operation, client->connection->socket, &event) == 0;
}

/* ---- The queue, which needs the poller's lock ---- */

static void enqueue(PsPolled *client)
{
    queue_append(&client->poller->queue, &client->node, client);
    client->poller->n_queued++;
}

static void make_ready(PsPolled *client)
{
    if (!client->ready && !client->running)
        enqueue(client);
    client->ready = true;
}

static void wake_idle_thread(PsPoller *poller)
{
    if (poller->queue.length && poller->n_idle)
        eventfd_write(poller->alarm, 1);
}

static void wake_client(void *object)
{
    PsPolled *client = object;
    LOCK(&client->poller->lock);
    make_ready(client);
    if (client->poller->queue.length == 1) /* a thread that takes a client wakes the next thread */
        wake_idle_thread(client->poller);
}

/* ---- Clients ---- */

void poller_adopt(PsPoller *poller, PsConnection *connection)
{
    PsPolled *client = g_new(PsPolled, 1);
    connection->wake = wake_client;
    connection->object = client;
    LOCK(&poller->lock);
    *client = (PsPolled){
        .poller = poller,
        .number = poller->next_number++,
        .connection = connection,
        .admission_due = poller->clock->now + ADMISSION_TIMEOUT,
    };
    g_hash_table_insert(poller->by_number, &client->number, client);
    client->closed = !(connection->carries_frames ? watch_once(client, EPOLL_CTL_ADD, 0)
                                                  : add_to_epoll(poller, connection->socket, client->number));
    make_ready(client);
    wake_idle_thread(poller);
}

static void accept_all(PsPoller *poller)
{
    for (const PsPort *port = poller->ports; port; port = port->next) {
        for (int socket; (socket = accept4(port->socket, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
            PsConnection *connection = port->accept(port->object, socket);
            if (connection)
                poller_adopt(poller, connection);
        }
    }
}

static void free_client(PsPolled *client)
{
    {
        LOCK(&client->poller->lock);
        g_hash_table_remove(client->poller->by_number, &client->number);
    }
    client->connection->ops->free(client->connection);
    g_free(client);
}

/* Queues the clients whose sockets have news. */
static void take_events(PsPoller *poller, const struct epoll_event *events, int n_events)
{
    for (const struct epoll_event *event = events; event < events + n_events; event++) {
        uint64_t number = event->data.u64;
        if (number == EVENT_LISTENER)
            accept_all(poller);
        LOCK(&poller->lock);
        PsPolled *client = g_hash_table_lookup(poller->by_number, &number);
        if (client) {
            *(event->events & ~(EPOLLIN | EPOLLOUT) ? &client->closed : &client->was_readable) = true;
            make_ready(client);
        }
    }
}

/* ---- Threads ---- */

static bool is_needed_elsewhere(PsPoller *poller)
{
    if (poller->n_idle || poller->n_queued)
        return !poller->n_idle || poller->stopping;
    PsTime now = g_get_monotonic_time();
    if (now - poller->polled_at >= POLL_INTERVAL) {
        poller->polled_at = now;
        struct epoll_event events[64];
        take_events(poller, events, epoll_wait(poller->epoll, events, G_N_ELEMENTS(events), 0));
        LOCK(&poller->lock);
        wake_idle_thread(poller); /* a thread that has just fallen idle would miss these events */
    }
    return poller->n_queued || poller->stopping;
}

static bool has_news(void *object)
{
    PsPolled *client = object;
    return client->connection->ops->is_ready(client->connection) || is_needed_elsewhere(client->poller);
}

/* Returns PS_PENDING if the client has fallen quiet, PS_OK if it has more work, and a failure if it is to be
 * freed. */
static PsStatus serve(PsPolled *client, PsError *error)
{
    PsPoller *poller = client->poller;
    PsConnection *connection = client->connection;
    const PsConnectionOps *ops = connection->ops;
    bool is_crowded = poller->n_queued && !poller->n_idle;
    if (ops->begin_turn)
        ops->begin_turn(connection, atomic_exchange(&client->was_readable, false), is_crowded);
    PsStatus status = PS_OK;
    for (unsigned n_served = 0; status == PS_OK; n_served += n_served < TURN_FRAMES) {
        if (client->closed)
            return error_set(error, PS_UNAVAILABLE, "the client has gone");
        if (client->rest_due && atomic_exchange(&client->rest_due, false))
            ops->rest(connection);
        status = ops->advance(connection, error);
        if (status != PS_OK && status != PS_PENDING)
            return status;
        if (status == PS_OK && n_served < TURN_FRAMES)
            continue;
        bool spins = n_served && !is_crowded && poller->threads->len - poller->n_idle <= poller->max_spinning;
        if (status == PS_PENDING && spins && spinner_wait(&client->spinner, has_news, client, NEVER))
            status = PS_OK;
        if (is_crowded || is_needed_elsewhere(poller))
            break;
    }
    if (ops->end_turn(connection))
        return PS_OK;
    if (connection->carries_frames && !watch_once(client, EPOLL_CTL_MOD, connection->awaited))
        return system_failure(error);
    return PS_PENDING;
}

/* Leaves `last`, which may be NULL, and takes the first queued client. After NULL, the calling thread counts
 * as idle. */
static PsPolled *next_client(PsPoller *poller, PsPolled *last, bool has_more)
{
    LOCK(&poller->lock);
    if (last) {
        last->running = false;
        last->ready |= has_more;
        last->wants_rest = last->connection->wants_rest;
        last->admission_due = last->connection->is_admitted ? NEVER : last->admission_due;
        if (last->ready)
            enqueue(last);
    }
    PsPolled *client = poller->stopping ? NULL : queue_shift(&poller->queue);
    poller->n_idle += !client;
    if (!client)
        return NULL;
    poller->n_queued--;
    client->ready = false;
    client->running = true;
    wake_idle_thread(poller);
    return client;
}

static void *run_thread(void *object)
{
    PsPoller *poller = object;
    pthread_setname_np(pthread_self(), "psd-poll");
    PsStatus status = PS_OK;
    for (PsPolled *client = NULL;
         (client = next_client(poller, client, status == PS_OK)) || !poller->stopping;) {
        if (!client) {
            struct epoll_event events[64];
            int n_events = epoll_wait(poller->epoll, events, G_N_ELEMENTS(events), -1);
            poller->n_idle--;
            take_events(poller, events, n_events);
            continue;
        }
        PsError error;
        status = serve(client, &error);
        if (status == PS_PROTOCOL)
            g_warning("a client is cut off: %s", error.message);
        if (status != PS_OK && status != PS_PENDING)
            free_client(g_steal_pointer(&client));
    }
    eventfd_write(poller->alarm, 1); /* wakes the next thread, which stops too */
    return NULL;
}

void poller_tick(PsPoller *poller)
{
    PsTime now = poller->clock->now;
    if (now - poller->rested_at < RING_REST)
        return;
    poller->rested_at = now;
    accept_all(poller); /* the clients that found no free descriptor earlier */
    LOCK(&poller->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, poller->by_number);
    for (PsPolled *client; g_hash_table_iter_next(&iterator, NULL, (void **)&client);) {
        if (client->running || (!client->wants_rest && now < client->admission_due))
            continue;
        *(client->wants_rest ? &client->rest_due : &client->closed) = true;
        make_ready(client);
    }
    wake_idle_thread(poller);
}

/* ---- Starting and stopping ---- */

PsStatus poller_start(const PsClock *clock, unsigned n_threads, PsPoller **pollerp, PsError *error)
{
    PsPoller *poller = *pollerp = g_new(PsPoller, 1);
    *poller = (PsPoller){
        .clock = clock,
        .epoll = epoll_create1(EPOLL_CLOEXEC),
        .alarm = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC), /* never read: every write is an edge */
        .threads = g_array_new(false, true, sizeof(pthread_t)),
        .max_spinning = host_cores() / 2,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .by_number = g_hash_table_new(g_int64_hash, g_int64_equal),
        .next_number = FIRST_CLIENT,
    };
    if (!add_to_epoll(poller, poller->alarm, EVENT_ALARM))
        return system_failure(error);
    g_array_set_size(poller->threads, n_threads);
    for (unsigned i = 0; i < n_threads; i++)
        if (pthread_create(&g_array_index(poller->threads, pthread_t, i), NULL, run_thread, poller) != 0)
            g_error("cannot start %u threads", n_threads);
    return PS_OK;
}

PsStatus poller_listen(PsPoller *poller, int socket, PsAccept accept, void *object, PsError *error)
{
    PsPort port = {.socket = socket, .accept = accept, .object = object, .next = poller->ports};
    poller->ports = g_memdup2(&port, sizeof port);
    return add_to_epoll(poller, socket, EVENT_LISTENER) ? PS_OK : system_failure(error);
}

void poller_stop(PsPoller *poller)
{
    poller->stopping = true;
    eventfd_write(poller->alarm, 1);
    for (size_t i = 0; i < poller->threads->len; i++)
        pthread_join(g_array_index(poller->threads, pthread_t, i), NULL);
    g_autoptr(GList) clients = g_hash_table_get_values(poller->by_number);
    {
        LOCK(&poller->lock);
        for (GList *node = clients; node; node = node->next)
            ((PsPolled *)node->data)->running = true; /* so that a late wake queues no client */
    }
    g_list_free_full(g_steal_pointer(&clients), (GDestroyNotify)free_client);
    for (PsPort *port; (port = poller->ports); g_free(port)) {
        close(port->socket);
        poller->ports = port->next;
    }
    close(poller->alarm);
    close(poller->epoll);
    g_hash_table_unref(poller->by_number);
    g_array_unref(poller->threads);
    g_free(poller);
}
