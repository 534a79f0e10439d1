/* The life of a call: futures, deadlines, cancelling, the bound on the queue, and threads. */
#include <math.h>

#include "library/team.h"

/* Rank 0 has taken a step and rank 1 has not, so rank 0's reads are held. */
static PsTeam *start_held(void)
{
    PsTeam *team = team_start(2, 2, NULL);
    send_one(team->w[0], 4);
    ps_step(team->ps[0], NULL);
    CHECK_OK(ps_wait(team->ps[0]));
    return team;
}

static uint64_t outstanding(PsClient *client)
{
    PsStats stats = PS_STATS_INIT;
    CHECK_OK(ps_stats(client, &stats));
    return stats.outstanding;
}

TEST(wait_returns_when_the_count_of_outstanding_calls_is_zero)
{
    g_autoptr(PsTeam) team = start_held();
    float values[3] = {0};
    for (int i = 0; i < 3; i++)
        ps_get(team->w[0], &values[i], 1, NULL);
    CHECK_INT(outstanding(team->ps[0]), 3);
    ps_step(team->ps[1], NULL); /* nobody waits for this call, and still it goes out */
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK_INT(outstanding(team->ps[0]), 0);
    CHECK_INT(floats_unlike(values, 3, -2), 0);
}

TEST(wait_reports_the_first_failure_once_and_each_future_its_own)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    const char *settings[] = {"first=1", "lr=2", "third=3"};
    PsFuture *futures[3] = {0};
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    for (int i = 0; i < 3; i++) {
        options.future = &futures[i];
        CHECK_OK(ps_tune(team->w[0], settings[i], &options));
    }
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "'first'");
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK_FAILS(finish(futures[2]), PS_INVALID, "'third'");
    CHECK_OK(finish(futures[1]));
    CHECK_FAILS(finish(futures[0]), PS_INVALID, "'first'");
}

TEST(wait_neither_waits_for_a_detached_call_nor_reports_it)
{
    g_autoptr(PsTeam) team = start_held();
    PsFuture *tune = NULL;
    CHECK_OK(ps_tune(team->w[0], "speed=1", detached(&tune)));
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK_FAILS(ps_future_wait(tune, 0), PS_PENDING, "");
    ps_step(team->ps[1], NULL);
    CHECK_FAILS(finish(tune), PS_INVALID, "'speed'");
    CHECK_OK(ps_wait(team->ps[0]));
}

TEST(a_held_call_holds_up_none_on_another_variable)
{
    g_autoptr(PsTeam) team = start_held();
    float value = 0;
    PsFuture *read = NULL;
    CHECK_OK(ps_get(team->w[0], &value, 1, detached(&read)));
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    spec.on_arrival = true;
    PsVariable *counter = NULL;
    CHECK_OK(ps_declare_dense(team->ps[0], "counter", NULL, 0, &spec, &counter));
    send_one(counter, 3);
    CHECK_NEAR(read_one(counter), 3, 0);
    CHECK_FAILS(ps_future_wait(read, 0), PS_PENDING, "");
    ps_step(team->ps[1], NULL);
    CHECK_OK(finish(read));
}

TEST(a_read_that_times_out_names_the_missing_rank_and_never_touches_its_buffer)
{
    g_autoptr(PsTeam) team = start_held();
    float value = 77;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.timeout = 1;
    ps_get(team->w[0], &value, 1, &options);
    CHECK_FAILS(ps_wait(team->ps[0]), PS_TIMEOUT, "get 'w' timed out after 1 s");
    CHECK_CONTAINS(ps_error_message(), "rank 1");
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[0]), -2, 0);
    CHECK_NEAR(value, 77, 0);
}

TEST(a_cancelled_read_never_touches_its_buffer_and_a_late_cancel_changes_nothing)
{
    g_autoptr(PsTeam) team = start_held();
    float value = 77;
    PsFuture *read = NULL;
    CHECK_OK(ps_get(team->w[0], &value, 1, detached(&read)));
    CHECK(is_held(read));
    ps_future_cancel(read);
    CHECK_FAILS(finish(read), PS_CANCELLED, "get 'w'");
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[0]), -2, 0);
    CHECK_NEAR(value, 77, 0);

    CHECK_OK(ps_get(team->w[0], &value, 1, detached(&read)));
    CHECK_OK(ps_future_wait(read, PS_FOREVER));
    ps_future_cancel(read);
    CHECK_OK(finish(read));
}

TEST(a_cancelled_gradient_skips_its_step)
{
    g_autoptr(PsTeam) team = start_held();
    const float gradient = 100;
    PsFuture *send = NULL;
    send_one(team->w[0], 50);
    CHECK_OK(ps_send(team->w[0], &gradient, 1, detached(&send)));
    ps_step(team->ps[0], NULL);
    CHECK(is_held(send));
    ps_future_cancel(send);
    CHECK_FAILS(finish(send), PS_CANCELLED, "send 'w'");
    ps_step(team->ps[1], NULL);
    send_one(team->w[1], 1);
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[0]), -2 - 1, 0);
}

TEST(a_step_that_times_out_or_is_cancelled_is_still_delivered)
{
    g_autoptr(PsTeam) team = start_held();
    PsCallOptions brief = PS_CALL_OPTIONS_INIT;
    brief.timeout = 0.1;
    ps_step(team->ps[0], &brief);
    CHECK_FAILS(ps_wait(team->ps[0]), PS_TIMEOUT, "step");
    PsFuture *step = NULL;
    CHECK_OK(ps_step(team->ps[0], detached(&step)));
    ps_future_cancel(step);
    CHECK_FAILS(finish(step), PS_CANCELLED, "step");
    for (int i = 0; i < 3; i++) {
        send_one(team->w[1], 2);
        ps_step(team->ps[1], NULL);
    }
    CHECK_NEAR(read_one(team->w[1]), -3 - 1 - 1, 0);
}

TEST(closing_lets_calls_finish_and_a_future_outlives_its_client)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsClient *observer = cluster_connect(team->cluster, -1, 0);
    PsVariable *w = NULL;
    CHECK_OK(ps_open(observer, "w", &w));
    const float gradient = 1;
    PsFuture *kept = NULL, *freed = NULL;
    for (int i = 0; i < 98; i++)
        send_one(w, 1);
    CHECK_OK(ps_send(w, &gradient, 1, detached(&freed)));
    ps_future_free(freed);
    CHECK_OK(ps_send(w, &gradient, 1, detached(&kept)));
    CHECK_OK(ps_close(observer));
    ps_future_cancel(kept);
    CHECK_OK(finish(kept));
    CHECK_NEAR(read_one(team->w[0]), -100, 0);
}

TEST(past_max_queued_a_call_blocks_until_there_is_room_or_its_deadline)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.max_queued = 1;
    PsClient *ps = NULL, *other = cluster_connect(cluster, 1, 2);
    CHECK_OK(ps_connect(&options, &ps));
    PsVariable *w = declare_vector(ps, "w", 1, "add");
    for (int i = 0; i < 200; i++) {
        CHECK_OK(send_one(w, 1));
        CHECK(outstanding(ps) <= 1);
    }
    CHECK_OK(ps_step(ps, NULL));

    float values[2] = {0};
    PsCallOptions brief = PS_CALL_OPTIONS_INIT;
    brief.timeout = 0.1;
    CHECK_OK(ps_get(w, &values[0], 1, NULL));
    CHECK_FAILS(ps_get(w, &values[1], 1, &brief), PS_TIMEOUT, "PS_MAX_QUEUED");
    ps_step(other, NULL);
    CHECK_OK(ps_get(w, &values[1], 1, NULL));
    CHECK_FAILS(ps_wait(ps), PS_TIMEOUT, "PS_MAX_QUEUED");
    CHECK_INT(floats_unlike(values, 2, 200), 0);
    leave(ps);
    leave(other);
}

TEST(more_calls_than_a_link_has_slots_all_arrive)
{
    g_autoptr(PsTeam) team = start_held();
    for (int i = 0; i < 100000; i++)
        send_one(team->w[0], 2);
    ps_step(team->ps[0], NULL);
    ps_step(team->ps[1], NULL);
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[0]), -2 - 100000, 0);
}

enum {
    N_THREADS = 6,
    N_ROUNDS = 200,
};

typedef struct {
    PsClient *ps;
    int64_t id;
    int n_good_rounds;
} PsWorker;

/* Counts in a row of its own and in a shared one. */
static void *count_up(void *object)
{
    PsWorker *worker = object;
    PsVariable *table = NULL;
    for (int round = 1; round <= N_ROUNDS; round++) {
        if (round % 50 == 1 && ps_open(worker->ps, "table", &table) != PS_OK)
            break;
        float own = NAN;
        PsFuture *read = NULL;
        send_row(table, worker->id, 1);
        send_row(table, -1, 1);
        ps_prefetch(table, &worker->id, 1, &own, round % 4 ? detached(&read) : NULL);
        PsStatus status = read ? finish(read) : ps_wait(worker->ps);
        worker->n_good_rounds += status == PS_OK && own == (float)round;
    }
    return NULL;
}

TEST(threads_share_a_client_and_each_reads_its_own_writes)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    PsVariable *table = declare_table(team->ps[0], "table", 1, "add");
    PsWorker workers[N_THREADS];
    pthread_t threads[N_THREADS];
    for (int i = 0; i < N_THREADS; i++) {
        workers[i] = (PsWorker){team->ps[0], i};
        pthread_create(&threads[i], NULL, count_up, &workers[i]);
    }
    for (int i = 0; i < N_THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < N_THREADS; i++)
        CHECK_INT(workers[i].n_good_rounds, N_ROUNDS);
    CHECK_NEAR(read_row(table, -1), N_THREADS * N_ROUNDS, 0);
}

TEST(each_shards_statistics_count_its_calls_bytes_and_errors)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsVariable *v = declare_vector(team->ps[0], "v", 3 * BLOCK, NULL);
    g_autofree float *values = floats_new(3 * BLOCK, 0);
    PsShardStats before = PS_SHARD_STATS_INIT, after = PS_SHARD_STATS_INIT;
    CHECK_OK(ps_shard_stats(team->ps[0], 0, &before));
    ps_assign(v, values, 3 * BLOCK, NULL);
    read_all(v, values);
    read_all(v, values);
    ps_tune(v, "lr=1", NULL);
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "no optimizer");
    CHECK_OK(ps_shard_stats(team->ps[0], 0, &after));
    CHECK_CONTAINS(after.address, team->cluster->addresses[0]);
    CHECK(after.calls - before.calls == 4 && after.errors - before.errors == 1 && after.resends == 0);
    CHECK_NEAR(after.bytes_sent - before.bytes_sent, 3 * BLOCK * sizeof(float), 4096);
    CHECK_NEAR(after.bytes_received - before.bytes_received, 6 * BLOCK * sizeof(float), 4096);
    CHECK_FAILS(ps_shard_stats(team->ps[0], 1, &after), PS_INVALID, "no shard 1");
}
