#include "faults/relay.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MAX_PAIRS 64
#define LOOPBACK "127.0.0.1:"

enum {
    REQUESTS,
    ANSWERS
};

/* One direction of a connection. */
typedef struct {
    int from;
    size_t allowance; /* bytes that may still be read before the cut */
    size_t first, end;
    char bytes[256 * KIB];
} PsFlow;

enum {
    FOR_GRPC,
    FOR_TCP
};

typedef struct {
    PsFlow flows[2];
    bool frozen, doomed, counts;
} PsPair;

struct PsRelay {
    struct sockaddr_in targets[2];
    const char *transports;
    char address[32];
    int listeners[2], bell;
    pthread_t thread;

    pthread_mutex_t lock; /* guards the rest */
    GPtrArray *pairs;     /* only the thread adds and removes */
    PsRelayMode mode;
    GRand *random;
    int max_bytes; /* 0 for no random cuts */
    PsRelayCounts counts;
    bool stopping;
};

static void free_pair(void *object)
{
    PsPair *pair = object;
    close(pair->flows[REQUESTS].from);
    close(pair->flows[ANSWERS].from);
    g_free(pair);
}

static void accept_one(PsRelay *relay, int kind)
{
    int client = accept4(relay->listeners[kind], NULL, NULL, SOCK_CLOEXEC);
    if (client < 0)
        return;
    PsPair *pair = g_new0(PsPair, 1);
    pair->counts = kind == FOR_TCP || strstr(relay->transports, "grpc");
    relay->counts.n_connections += pair->counts;
    pair->flows[REQUESTS].from = client;
    pair->flows[ANSWERS].from = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    for (int way = REQUESTS; way <= ANSWERS; way++) {
        pair->flows[way].allowance = SIZE_MAX;
        setsockopt(pair->flows[way].from, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    }
    if (relay->max_bytes && pair->counts) {
        PsFlow *flow = &pair->flows[g_rand_boolean(relay->random)];
        flow->allowance = (size_t)g_rand_int_range(relay->random, 1, relay->max_bytes + 1);
    }
    if (relay->mode != RELAY_CLOSED && relay->pairs->len < MAX_PAIRS &&
        connect(pair->flows[ANSWERS].from, (struct sockaddr *)&relay->targets[kind],
                sizeof *relay->targets) == 0)
        g_ptr_array_add(relay->pairs, pair);
    else
        free_pair(pair);
}

static bool may_pass(const PsRelay *relay, const PsPair *pair, int way)
{
    return !pair->frozen &&
           (relay->mode == RELAY_OPEN || (relay->mode == RELAY_NO_ANSWERS && way == REQUESTS));
}

/* Moves what can be moved without blocking. Returns whether the connection lives on. */
static bool pump(PsRelay *relay, PsPair *pair, int way)
{
    PsFlow *flow = &pair->flows[way];
    if (!may_pass(relay, pair, way))
        return true;
    if (flow->first == flow->end) {
        ssize_t size = recv(flow->from, flow->bytes, MIN(sizeof flow->bytes, flow->allowance), MSG_DONTWAIT);
        if (size <= 0)
            return size < 0 && errno == EAGAIN;
        flow->first = 0;
        flow->end = (size_t)size;
        flow->allowance -= flow->end;
    }
    ssize_t size = send(pair->flows[!way].from, flow->bytes + flow->first, flow->end - flow->first,
                        MSG_DONTWAIT | MSG_NOSIGNAL);
    if (size < 0)
        return errno == EAGAIN;
    flow->first += (size_t)size;
    if (flow->allowance || flow->first < flow->end)
        return true;
    ++*(way == REQUESTS ? &relay->counts.n_request_cuts : &relay->counts.n_answer_cuts);
    return false;
}

/* The relay is locked, except while this sleeps. */
static void await_events(PsRelay *relay)
{
    struct pollfd watched[3 + 2 * MAX_PAIRS] = {
        {relay->listeners[FOR_GRPC], POLLIN}, {relay->listeners[FOR_TCP], POLLIN}, {relay->bell, POLLIN}};
    nfds_t n_watched = 3;
    for (size_t i = 0; i < relay->pairs->len; i++) {
        const PsPair *pair = relay->pairs->pdata[i];
        for (int way = REQUESTS; way <= ANSWERS; way++) {
            const PsFlow *flow = &pair->flows[way];
            if (may_pass(relay, pair, way))
                watched[n_watched++] = flow->first == flow->end
                                           ? (struct pollfd){flow->from, POLLIN}
                                           : (struct pollfd){pair->flows[!way].from, POLLOUT};
        }
    }
    pthread_mutex_unlock(&relay->lock);
    poll(watched, n_watched, -1);
    pthread_mutex_lock(&relay->lock);
    for (int kind = FOR_GRPC; kind <= FOR_TCP; kind++)
        if (watched[kind].revents)
            accept_one(relay, kind);
    if (watched[2].revents)
        eventfd_read(relay->bell, &(eventfd_t){0});
}

static void *run(void *object)
{
    PsRelay *relay = object;
    LOCK(&relay->lock);
    while (!relay->stopping) {
        await_events(relay);
        for (guint i = relay->pairs->len; i-- > 0;) {
            PsPair *pair = relay->pairs->pdata[i];
            if (pair->doomed || !pump(relay, pair, REQUESTS) || !pump(relay, pair, ANSWERS))
                g_ptr_array_remove_index_fast(relay->pairs, i);
        }
    }
    return NULL;
}

static int listen_on(struct sockaddr_in *own)
{
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(listener, (struct sockaddr *)own, sizeof *own) != 0 || listen(listener, MAX_PAIRS) != 0 ||
        getsockname(listener, (struct sockaddr *)own, &(socklen_t){sizeof *own}) != 0)
        g_error("cannot start a relay: %s", g_strerror(errno));
    return listener;
}

PsRelay *relay_start(const char *target, const char *transports, int tcp_port)
{
    guint64 port = 0;
    if (!g_str_has_prefix(target, LOOPBACK) ||
        !g_ascii_string_to_unsigned(target + strlen(LOOPBACK), 10, 1, UINT16_MAX, &port, NULL))
        g_error("a relay's target is " LOOPBACK "PORT, not '%s'", target);
    static atomic_uint n_started;
    struct in_addr theirs = {htonl(INADDR_LOOPBACK)}, ours = {htonl(INADDR_LOOPBACK + 1 + n_started++ % 200)};
    struct sockaddr_in own = {AF_INET, 0, ours}, own_tcp = {AF_INET, htons((uint16_t)tcp_port), ours};
    int for_tcp = tcp_port ? listen_on(&own_tcp) : -1;
    PsRelay *relay = g_new(PsRelay, 1);
    *relay = (PsRelay){
        .targets = {{AF_INET, htons((uint16_t)port), theirs}, {AF_INET, own_tcp.sin_port, theirs}},
        .transports = transports,
        .listeners = {listen_on(&own), for_tcp},
        .bell = eventfd(0, EFD_CLOEXEC),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .pairs = g_ptr_array_new_with_free_func(free_pair),
        .random = g_rand_new_with_seed(0),
    };
    if (pthread_create(&relay->thread, NULL, run, relay) != 0)
        g_error("cannot start a relay: %s", g_strerror(errno));
    g_snprintf(relay->address, sizeof relay->address, "%s:%u", inet_ntoa(ours), ntohs(own.sin_port));
    return relay;
}

void relay_stop(PsRelay *relay)
{
    {
        LOCK(&relay->lock);
        relay->stopping = true;
        eventfd_write(relay->bell, 1);
    }
    pthread_join(relay->thread, NULL);
    g_ptr_array_unref(relay->pairs);
    g_rand_free(relay->random);
    close(relay->listeners[FOR_GRPC]);
    close(relay->listeners[FOR_TCP]);
    close(relay->bell);
    g_free(relay);
}

const char *relay_address(const PsRelay *relay)
{
    return relay->address;
}

const char *relay_transports(const PsRelay *relay)
{
    return relay->transports;
}

PsRelayCounts relay_counts(PsRelay *relay)
{
    LOCK(&relay->lock);
    return relay->counts;
}

void relay_cut(PsRelay *relay)
{
    LOCK(&relay->lock);
    for (size_t i = 0; i < relay->pairs->len; i++) {
        PsPair *pair = relay->pairs->pdata[i];
        relay->counts.n_cuts += !pair->doomed && pair->counts;
        pair->doomed = true;
    }
    eventfd_write(relay->bell, 1);
}

void relay_set_mode(PsRelay *relay, PsRelayMode mode)
{
    {
        LOCK(&relay->lock);
        relay->mode = mode;
        eventfd_write(relay->bell, 1);
    }
    if (mode == RELAY_CLOSED)
        relay_cut(relay);
}

void relay_freeze(PsRelay *relay)
{
    LOCK(&relay->lock);
    for (size_t i = 0; i < relay->pairs->len; i++)
        ((PsPair *)relay->pairs->pdata[i])->frozen = true;
}

void relay_cut_at_random(PsRelay *relay, uint32_t seed, int max_bytes)
{
    LOCK(&relay->lock);
    g_rand_set_seed(relay->random, seed);
    relay->max_bytes = max_bytes;
}
