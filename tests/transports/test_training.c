/* What a trainer relies on, through the public API: the same cases over grpc, tcp and shm, in 1 lane, and in
 * 4 on as many threads. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/cluster.h"

#define N_SHARDS 2
#define LENGTH 700001 /* 11 blocks, so that every lane to every shard has one */
#define N_ROWS 3000
#define WIDTH 8

typedef struct {
    const char *transport;
    int lanes;
} PsWay;

#define STAMP(name, transport, lanes)                                 \
    TEST(name##_over_##transport##_in_##lanes)                        \
    {                                                                 \
        g_autoptr(PsCluster) cluster = cluster_start(N_SHARDS, NULL); \
        name(cluster, (PsWay){#transport, lanes});                    \
    }

#define CASE(name)                                   \
    static void name(PsCluster *cluster, PsWay way); \
    STAMP(name, grpc, 1)                             \
    STAMP(name, grpc, 4)                             \
    STAMP(name, tcp, 1)                              \
    STAMP(name, tcp, 4)                              \
    STAMP(name, shm, 1)                              \
    STAMP(name, shm, 4)                              \
    static void name(PsCluster *cluster, PsWay way)

static PsShardStats stats_of(PsClient *client, int shard)
{
    PsShardStats stats = PS_SHARD_STATS_INIT;
    CHECK_OK(ps_shard_stats(client, shard, &stats));
    return stats;
}

static PsClient *join(PsOptions options, PsWay way)
{
    options.transports = way.transport;
    options.lanes = way.lanes;
    options.io_threads = way.lanes;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

static void finish(PsClient *client, PsWay way)
{
    for (int shard = 0; shard < N_SHARDS; shard++)
        CHECK_CONTAINS(stats_of(client, shard).transport, way.transport);
    CHECK_OK(ps_complete(client));
    CHECK_OK(ps_close(client));
}

/* LENGTH values: the position modulo 1009, times `factor`. */
static float *ramp(int factor)
{
    float *values = g_new(float, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        values[i] = (float)(factor * (i % 1009));
    return values;
}

static void check_ramp(const float *values, int count, int factor)
{
    for (int i = 0; i < count; i++)
        if (values[i] != (float)(factor * (i % 1009)))
            FAIL("element %d is %g, not %d", i, values[i], factor * (i % 1009));
    harness_pass();
}

static void check_vector(PsClient *client, PsVariable *w, int factor)
{
    g_autofree float *values = ramp(-1);
    CHECK_OK(ps_get(w, values, LENGTH, NULL));
    CHECK_OK(ps_wait(client));
    check_ramp(values, LENGTH, factor);
}

static PsStatus take_step(PsClient *client, PsVariable *w, int factor)
{
    g_autofree float *gradient = ramp(factor);
    ps_send(w, gradient, LENGTH, NULL);
    ps_step(client, NULL);
    return ps_wait(client);
}

static const int64_t *ids(void)
{
    static int64_t all[N_ROWS];
    for (int i = 0; i < N_ROWS; i++)
        all[i] = (int64_t)i * 7919;
    return all;
}

CASE(sync_trainers_read_the_exact_sums)
{
    PsClient *clients[2];
    PsVariable *w[2], *tables[2];
    for (int rank = 0; rank < 2; rank++) {
        clients[rank] = join(cluster_options(cluster, rank, 2), way);
        w[rank] = declare_vector(clients[rank], "w", LENGTH, "add");
        tables[rank] = declare_table(clients[rank], "t", WIDTH, "add");
    }
    g_autofree float *gradients = ramp(5), *rows = ramp(-1);
    for (int step = 1; step <= 3; step++) {
        for (int rank = 0; rank < 2; rank++) {
            CHECK_OK(ps_send_rows(tables[rank], ids(), N_ROWS, gradients, NULL));
            CHECK_OK(take_step(clients[rank], w[rank], rank + 1));
        }
        for (int rank = 0; rank < 2; rank++) {
            CHECK_OK(ps_prefetch(tables[rank], ids(), N_ROWS, rows, NULL));
            check_vector(clients[rank], w[rank], 3 * step);
            check_ramp(rows, N_ROWS * WIDTH, 10 * step);
        }
    }
    for (int rank = 0; rank < 2; rank++)
        finish(clients[rank], way);
}

/* Writes and reads of a vector and a table, with no wait between them. */
static void check_order(PsClient *client)
{
    PsVariable *w = declare_vector(client, "w", LENGTH, "add"),
               *table = declare_table(client, "t", WIDTH, "add");
    g_autofree float *one = ramp(1), *seven = ramp(7);
    g_autoptr(GPtrArray) reads = g_ptr_array_new_with_free_func(g_free);
    const int expected[] = {1, 2, 7, 8};
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        bool assigns = expected[i] == 7;
        CHECK_OK(assigns ? ps_assign(w, seven, LENGTH, NULL) : ps_send(w, one, LENGTH, NULL));
        CHECK_OK(
            (assigns ? ps_assign_rows : ps_send_rows)(table, ids(), N_ROWS, assigns ? seven : one, NULL));
        g_ptr_array_add(reads, g_new(float, LENGTH));
        g_ptr_array_add(reads, g_new(float, (size_t)N_ROWS *WIDTH));
        CHECK_OK(ps_get(w, reads->pdata[2 * i], LENGTH, NULL));
        CHECK_OK(ps_prefetch(table, ids(), N_ROWS, reads->pdata[2 * i + 1], NULL));
    }
    CHECK_OK(ps_wait(client));
    for (size_t i = 0; i < G_N_ELEMENTS(expected); i++) {
        check_ramp(reads->pdata[2 * i], LENGTH, expected[i]);
        check_ramp(reads->pdata[2 * i + 1], N_ROWS * WIDTH, expected[i]);
    }
}

static PsClient *join_async(const PsCluster *cluster, PsWay way, const char *faults)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.mode = "async";
    options.faults = faults;
    return join(options, way);
}

CASE(calls_take_effect_in_the_order_they_were_made)
{
    PsClient *client = join_async(cluster, way, NULL);
    check_order(client);
    finish(client, way);
}

CASE(resent_calls_are_applied_once_and_in_order)
{
    PsClient *client =
        join_async(cluster, way, "send:drop=1,send_rows:fail=1,assign_rows:drop=1,prefetch:drop=1");
    check_order(client);
    for (int shard = 0; shard < N_SHARDS; shard++)
        CHECK(stats_of(client, shard).resends > 0 && stats_of(client, shard).reconnects > 0);
    finish(client, way);
}

CASE(resent_steps_count_once)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.faults = "send:fail=1,step:fail=1,step:drop=1";
    PsClient *client = join(options, way);
    PsVariable *w = declare_vector(client, "w", LENGTH, "add");
    for (int step = 1; step <= 2; step++) {
        CHECK_OK(take_step(client, w, 1));
        check_vector(client, w, step);
    }
    CHECK_INT(ps_steps(client), 2);
    CHECK(stats_of(client, 0).resends >= 4);
    finish(client, way);
}

/* Each pair of calls is cancelled at another stage. A buffer that is touched afterwards is a crash. */
CASE(cancelled_calls_give_their_buffers_back_and_spoil_no_other)
{
    const size_t size = LENGTH * sizeof(float);
    PsClient *client = join_async(cluster, way, NULL);
    PsVariable *kept = declare_vector(client, "kept", LENGTH, "add"),
               *dropped = declare_vector(client, "dropped", LENGTH, "add");
    g_autofree float *one = ramp(1), *values = ramp(-1);
    float *buffers = mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int n_cancelled = 0;
    /* On a busy machine, the calls may end before this thread gets to cancel them. */
    for (int round = 1; round <= REPEATS(30) || (!n_cancelled && round <= 1000); round++) {
        CHECK_INT(mprotect(buffers, 2 * size, PROT_READ | PROT_WRITE), 0);
        PsFuture *futures[2];
        PsCallOptions options = PS_CALL_OPTIONS_INIT;
        options.detached = true;
        options.future = &futures[0];
        CHECK_OK(ps_send(dropped, buffers, LENGTH, &options));
        options.future = &futures[1];
        CHECK_OK(ps_get(dropped, buffers + LENGTH, LENGTH, &options));
        CHECK_OK(ps_send(kept, one, LENGTH, NULL));
        CHECK_OK(ps_get(kept, values, LENGTH, NULL));
        ps_future_wait(futures[1], round <= REPEATS(30) ? (round - 1) * 3e-3 / REPEATS(30) : 0);
        for (int i = 0; i < 2; i++) {
            ps_future_cancel(futures[i]);
            n_cancelled += ps_future_wait(futures[i], PS_FOREVER) == PS_CANCELLED;
            ps_future_free(futures[i]);
        }
        CHECK_INT(mprotect(buffers, 2 * size, PROT_NONE), 0);
        CHECK_OK(ps_wait(client));
        check_ramp(values, LENGTH, round);
    }
    CHECK(n_cancelled > 0);
    CHECK_INT(stats_of(client, 0).reconnects + stats_of(client, 1).reconnects, 0);
    finish(client, way);
    munmap(buffers, 2 * size);
}

/* Starts rank 1 of 2, which takes steps for as long as it lives. */
static GPid start_adder(const PsCluster *cluster, PsWay way, int *inputp)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL), *directory = g_path_get_dirname(self);
    g_autofree char *command = g_strdup_printf(
        "env PS_SERVERS=%s PS_RANK=1 PS_TRAINERS=2 PS_LEASE=1 PS_TRANSPORTS=%s PS_LANES=%d ./adder %d",
        cluster->servers, way.transport, way.lanes, LENGTH);
    g_auto(GStrv) argv = g_strsplit(command, " ", -1);
    GPid pid = 0;
    CHECK(g_spawn_async_with_pipes(
        directory, argv, NULL, G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH | G_SPAWN_STDOUT_TO_DEV_NULL,
        child_prepare, NULL, &pid, inputp, NULL, NULL, NULL));
    CHECK_INT(write(*inputp, "999\n", 4), 4);
    return pid;
}

CASE(a_killed_trainer_is_lost_and_its_unfinished_step_is_not_applied)
{
    PsClient *client = join(cluster_options(cluster, 0, 2), way);
    PsVariable *w = declare_vector(client, "w", LENGTH, "add");
    int input = -1;
    GPid adder = start_adder(cluster, way, &input);
    CHECK_OK(take_step(client, w, 1));
    check_vector(client, w, 3);
    CHECK_INT(kill(adder, SIGKILL), 0);
    CHECK_INT(waitpid(adder, NULL, 0), adder);
    close(input);

    ps_barrier(client, NULL);
    CHECK_FAILS(ps_wait(client), PS_TRAINER_LOST, "rank 1");
    CHECK_OK(ps_close(client));
    PsClient *observer = join(cluster_options(cluster, 0, 0), way);
    check_vector(observer, declare_vector(observer, "w", LENGTH, "add"), 3);
    CHECK_OK(ps_close(observer));
}

CASE(restarted_shards_are_noticed_and_reached_the_same_way_again)
{
    PsClient *client = join(cluster_options(cluster, 0, 1), way);
    PsVariable *w = declare_vector(client, "w", LENGTH, "add");
    CHECK_OK(take_step(client, w, 100));
    for (unsigned shard = 0; shard < N_SHARDS; shard++) {
        daemon_stop(&cluster->shards[shard], SIGKILL);
        cluster_restart(cluster, shard, NULL);
    }
    CHECK_FAILS(take_step(client, w, 100), PS_RESTARTED, "restarted");
    CHECK_OK(ps_recover(client, PS_CONTINUE));
    CHECK(declare_vector(client, "w", LENGTH, "add") == w);
    CHECK_OK(take_step(client, w, 1));
    check_vector(client, w, 1);
    finish(client, way);
}
