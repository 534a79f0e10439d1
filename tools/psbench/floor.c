/* The floor: the workloads' bytes and arithmetic between two processes on different cores, over a blocking
 * loopback socket, with no protocol at all. Each workload has a server and a connection of its own. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "psbench/bench.h"

enum {
    CHUNK = 65536,
    CHUNK_ROWS = CHUNK / SPARSE_WIDTH
}; /* in floats, and in rows */

typedef struct {
    int socket;
    size_t size, chunk; /* in floats */
    float *weights, *gradient, *values;
    uint64_t random;
    int64_t ids[SPARSE_IDS];
} PsFloor;

static void put(const PsFloor *floor, const void *bytes, size_t size)
{
    if (send(floor->socket, bytes, size, 0) != (ssize_t)size)
        bench_fail("floor: cannot send: %s", g_strerror(errno));
}

/* The server ends when the client closes. */
static void take(const PsFloor *floor, void *bytes, size_t size)
{
    ssize_t n_taken = recv(floor->socket, bytes, size, MSG_WAITALL);
    if (n_taken == 0 && floor->weights)
        _exit(0);
    if (n_taken != (ssize_t)size)
        bench_fail("floor: the connection broke");
}

static void descend(float *restrict weights, const float *restrict gradient, size_t count)
{
    for (size_t i = 0; i < count; i++)
        weights[i] -= RATE * gradient[i];
}

static void ping_client(void *object)
{
    PsFloor *floor = object;
    put(floor, floor->gradient, floor->size * sizeof(float));
    take(floor, floor->values, 1);
}

static void ping_server(PsFloor *floor)
{
    take(floor, floor->gradient, floor->size * sizeof(float));
    descend(floor->weights, floor->gradient, floor->size);
    put(floor, "", 1);
}

/* It stays one chunk ahead of the server. */
static void dense_client(void *object)
{
    PsFloor *floor = object;
    for (size_t at = 0; at <= floor->size; at += floor->chunk) {
        if (at < floor->size)
            put(floor, floor->gradient + at, floor->chunk * sizeof(float));
        if (at)
            take(floor, floor->values + at - floor->chunk, floor->chunk * sizeof(float));
    }
}

static void dense_server(PsFloor *floor)
{
    for (size_t at = 0; at < floor->size; at += floor->chunk) {
        take(floor, floor->gradient, floor->chunk * sizeof(float));
        descend(floor->weights + at, floor->gradient, floor->chunk);
        put(floor, floor->weights + at, floor->chunk * sizeof(float));
    }
}

static void sparse_client(void *object)
{
    PsFloor *floor = object;
    bench_draw_ids(&floor->random, floor->ids, SPARSE_IDS, SPARSE_ROWS);
    put(floor, floor->ids, sizeof floor->ids);
    for (size_t row = 0; row < SPARSE_IDS; row += CHUNK_ROWS)
        take(floor, floor->values + row * SPARSE_WIDTH, CHUNK * sizeof(float));
    put(floor, floor->ids, sizeof floor->ids);
    for (size_t row = 0; row < SPARSE_IDS; row += CHUNK_ROWS)
        put(floor, floor->gradient + row * SPARSE_WIDTH, CHUNK * sizeof(float));
    take(floor, floor->values, 1);
}

static float *row_of(const PsFloor *floor, size_t position)
{
    for (size_t column = 0; position + 8 < SPARSE_IDS && column < SPARSE_WIDTH; column += 16)
        __builtin_prefetch(floor->weights + floor->ids[position + 8] * SPARSE_WIDTH + column);
    return floor->weights + floor->ids[position] * SPARSE_WIDTH;
}

static void sparse_server(PsFloor *floor)
{
    take(floor, floor->ids, sizeof floor->ids);
    for (size_t first = 0; first < SPARSE_IDS; first += CHUNK_ROWS) {
        for (size_t i = 0; i < CHUNK_ROWS; i++)
            memcpy(floor->gradient + i * SPARSE_WIDTH, row_of(floor, first + i),
                   SPARSE_WIDTH * sizeof(float));
        put(floor, floor->gradient, CHUNK * sizeof(float));
    }
    take(floor, floor->ids, sizeof floor->ids);
    for (size_t first = 0; first < SPARSE_IDS; first += CHUNK_ROWS) {
        take(floor, floor->gradient, CHUNK * sizeof(float));
        for (size_t i = 0; i < CHUNK_ROWS; i++)
            descend(row_of(floor, first + i), floor->gradient + i * SPARSE_WIDTH, SPARSE_WIDTH);
    }
    put(floor, "", 1);
}

/* To the nth of the allowed cores, if there are so many. */
static void pin(const cpu_set_t *allowed, int nth)
{
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, allowed) && nth-- == 0) {
            cpu_set_t one = {0};
            CPU_SET(core, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
    }
}

static void connect_pair(int ends[2])
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t length = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, length) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &length) != 0 ||
        connect(ends[0], (struct sockaddr *)&address, length) != 0 ||
        (ends[1] = accept(listener, NULL, NULL)) < 0)
        bench_fail("floor: cannot connect: %s", g_strerror(errno));
    close(listener);
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static const struct {
    const char *name;
    size_t n_weights, size, chunk;
    void (*client)(void *floor);
    void (*server)(PsFloor *floor);
} workloads[] = {
    {"ping", PING_SIZE, PING_SIZE, PING_SIZE, ping_client, ping_server},
    {"many", (size_t)MANY_COUNT *MANY_SIZE, (size_t)MANY_COUNT *MANY_SIZE, MANY_COUNT *MANY_SIZE / 8,
     dense_client, dense_server},
    {"dense", DENSE_SIZE, DENSE_SIZE, CHUNK, dense_client, dense_server},
    {"sparse", (size_t)SPARSE_ROWS *SPARSE_WIDTH, (size_t)SPARSE_IDS *SPARSE_WIDTH, CHUNK, sparse_client,
     sparse_server},
};

G_NORETURN static void serve(PsFloor floor, size_t n_weights, void (*step)(PsFloor *floor))
{
    size_t size = n_weights * sizeof(float);
    floor.weights = g_aligned_alloc(1, size + 2 * MIB - size % (2 * MIB), 2 * MIB);
    madvise(floor.weights, size, MADV_HUGEPAGE);
    memset(floor.weights, 0, size);
    floor.gradient = bench_floats(floor.chunk, 0);
    for (;;)
        step(&floor);
}

void suite_floor(void)
{
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (size_t i = 0; i < G_N_ELEMENTS(workloads); i++) {
        if (!bench_wants(workloads[i].name))
            continue;
        int ends[2];
        connect_pair(ends);
        pid_t server = fork();
        pin(&allowed, server == 0);
        close(ends[server != 0]);
        PsFloor floor = {ends[server == 0], workloads[i].size, workloads[i].chunk};
        if (server == 0)
            serve(floor, workloads[i].n_weights, workloads[i].server);

        floor.gradient = bench_floats(floor.size, 1);
        floor.values = bench_floats(floor.size, 1);
        g_autofree PsSamples *samples = g_new(PsSamples, 1);
        bench_time((PsTask){workloads[i].client, &floor}, samples);
        bench_report_steps(workloads[i].name, samples, 1);
        g_free(floor.gradient);
        g_free(floor.values);
        close(floor.socket);
        waitpid(server, NULL, 0);
    }
}
