/* ps_stats() and ps_shard_stats(). Resends and reconnects are counted where they are provoked. */
#include <math.h>
#include <semaphore.h>

#include "faults/trainer.h"

typedef struct {
    sem_t entered, may_leave;
} PsGate;

static void wait_at_gate(PsStatus status, const char *message, void *userdata)
{
    PsGate *gate = userdata;
    sem_post(&gate->entered);
    sem_wait(&gate->may_leave);
}

static void check_stats(PsClient *client, int outstanding, int idle_threads)
{
    PsStats stats = PS_STATS_INIT;
    CHECK_OK(ps_stats(client, &stats));
    CHECK_INT(stats.outstanding, outstanding);
    CHECK_INT(stats.callback_threads, 3);
    CHECK_INT(stats.idle_threads, idle_threads);
}

TEST(waiting_calls_and_running_callbacks_are_outstanding)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.callback_threads = 3;
    PsTrainer trainer = trainer_join(options), other = trainer_join(cluster_options(cluster, 1, 2));
    check_stats(trainer.client, 0, 3);

    PsGate gate;
    sem_init(&gate.entered, 0, 0);
    sem_init(&gate.may_leave, 0, 0);
    PsCallOptions gated = PS_CALL_OPTIONS_INIT;
    gated.callback = wait_at_gate;
    gated.userdata = &gate;
    for (int i = 0; i < 2; i++) {
        CHECK_OK(ps_prefetch(trainer.w, &(int64_t){0}, 1, &trainer.copies[i], &gated));
        sem_wait(&gate.entered);
    }
    ps_barrier(trainer.client, NULL);
    check_stats(trainer.client, 3, 1);

    sem_post(&gate.may_leave);
    sem_post(&gate.may_leave);
    ps_barrier(other.client, NULL);
    CHECK_OK(ps_wait(trainer.client));
    check_stats(trainer.client, 0, 3);
    trainer_finish(&trainer);
    trainer_finish(&other);
}

TEST(calls_bytes_and_errors_are_counted_for_the_shard_that_they_concern)
{
    enum {
        LENGTH = 50000, /* one block, and so one shard */
        SIZE = LENGTH * sizeof(float),
        OVERHEAD = 2000
    };
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *client = cluster_connect(cluster, 0, 0);
    PsVariable *v = declare_vector(client, "v", LENGTH, "add");
    PsShardStats before[] = {stats_of(client, 0), stats_of(client, 1)};

    g_autofree float *values = g_new0(float, LENGTH);
    ps_send(v, values, LENGTH, NULL);
    CHECK_OK(ps_wait(client));
    ps_get(v, values, LENGTH, NULL);
    CHECK_OK(ps_wait(client));
    values[7] = NAN;
    ps_send(v, values, LENGTH, NULL);
    CHECK_FAILS(ps_wait(client), PS_NOT_FINITE, "element 7");
    int owner = strstr(ps_error_message(), "shard 1") != NULL;

    for (int shard = 0; shard < 2; shard++) {
        PsShardStats after = stats_of(client, shard);
        int share = shard == owner;
        CHECK(g_str_equal(after.address, cluster->addresses[shard]));
        CHECK_INT(after.calls - before[shard].calls, 3 * share);
        CHECK_INT(after.errors, share);
        CHECK_NEAR(after.bytes_sent - before[shard].bytes_sent, 2 * SIZE * share, OVERHEAD);
        CHECK_NEAR(after.bytes_received - before[shard].bytes_received, SIZE * share, OVERHEAD);
        CHECK_INT(after.resends + after.reconnects, 0);
    }
    CHECK_FAILS(ps_shard_stats(client, 2, &before[0]), PS_INVALID, "no shard 2");
    CHECK_FAILS(ps_shard_stats(client, -1, &before[0]), PS_INVALID, "no shard -1");
    CHECK_OK(ps_close(client));
}
