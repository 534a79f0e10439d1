/* Exactly once, over connections that a relay breaks. */
#include "faults/trainer.h"

static PsClient *connect_through(const PsCluster *cluster, const PsRelay *relay, int n_lanes)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.servers = relay_address(relay);
    options.transports = relay_transports(relay);
    options.lanes = n_lanes;
    options.mode = "async";
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

static void check_both_directions_were_cut(PsRelay *relay, unsigned at_least)
{
    PsRelayCounts counts = relay_counts(relay);
    CHECK(counts.n_request_cuts >= at_least);
    CHECK(counts.n_answer_cuts >= at_least);
}

NETWORK_TEST(ten_thousand_sends_through_random_cuts_add_up_to_ten_thousand)
{
    for (uint32_t seed = 1; seed <= REPEATS(3); seed++) {
        g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
        g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
        relay_cut_at_random(relay, seed, 8000);
        PsClient *client = connect_through(cluster, relay, 1);
        PsVariable *counter = declare_vector(client, "counter", 1, "add");
        const float one = 1;
        for (int i = 1; i <= 10000; i++) {
            CHECK_OK(ps_send(counter, &one, 1, NULL));
            if (i % 20 == 0)
                CHECK_OK(ps_wait(client));
        }
        float sum = 0;
        ps_get(counter, &sum, 1, NULL);
        CHECK_OK(ps_wait(client));
        if (sum != 10000)
            FAIL("with seed %u the sum is %g", seed, sum);

        check_both_directions_were_cut(relay, 20);
        PsShardStats stats = stats_of(client, 0);
        CHECK(stats.reconnects >= 40);
        CHECK(stats.resends >= 40);
        CHECK_INT(stats.errors, 0);
        CHECK_OK(ps_complete(client));
        CHECK_OK(ps_close(client));
    }
}

NETWORK_TEST(a_send_cut_between_apply_and_answer_is_not_applied_again)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
    PsTrainer observer = trainer_join(cluster_options(cluster, 0, 0));
    PsClient *client = connect_through(cluster, relay, 1);
    PsVariable *w = declare_table(client, "w", 1, "add");

    relay_set_mode(relay, RELAY_NO_ANSWERS);
    PsFuture *send = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &send;
    const float one = 1;
    CHECK_OK(ps_send_rows(w, &(int64_t){0}, 1, &one, &options));
    AWAIT(trainer_fetch(&observer, 0) == PS_OK && observer.copies[0] == 1);
    CHECK_FAILS(ps_future_wait(send, 0), PS_PENDING, "");
    relay_cut(relay);
    relay_set_mode(relay, RELAY_OPEN);

    CHECK_OK(outcome_of(send));
    CHECK_INT(stats_of(client, 0).resends, 1);
    CHECK_OK(trainer_fetch(&observer, 0));
    CHECK_NEAR(observer.copies[0], 1, 0);
    CHECK_OK(ps_complete(client));
    CHECK_OK(ps_close(client));
    CHECK_OK(ps_close(observer.client));
}

static void check_cut_tensor(const char *transports, int n_lanes)
{
    enum {
        LENGTH = 1000003,
        N_ROUNDS = 8
    };
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
    relay_cut_at_random(relay, 7, 4 * MIB);
    PsClient *client = connect_through(cluster, relay, n_lanes);
    PsVariable *big = declare_vector(client, "big", LENGTH, "add");
    g_autofree float *gradient = g_new(float, LENGTH), *values = g_new(float, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        gradient[i] = (float)(i % 1000);

    for (int round = 0; round < N_ROUNDS; round++) {
        ps_send(big, gradient, LENGTH, NULL);
        ps_get(big, values, LENGTH, NULL);
        ps_send(big, gradient, LENGTH, NULL);
        CHECK_OK(ps_wait(client));
        for (int i = 0; i < LENGTH; i++)
            if (values[i] != (float)((2 * round + 1) * (i % 1000)))
                FAIL("in round %d, element %d is %g", round, i, values[i]);
    }
    check_both_directions_were_cut(relay, 2);
    CHECK_OK(ps_complete(client));
    CHECK_OK(ps_close(client));
}

NETWORK_TEST(a_tensor_cut_in_the_middle_is_applied_once_and_read_in_order)
{
    check_cut_tensor(transports, 1);
}

NETWORK_TEST(a_tensor_whose_lanes_are_cut_one_by_one_is_applied_once_and_read_in_order)
{
    check_cut_tensor(transports, 4);
}

static void check_cut_steps(const char *transports, int n_lanes)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsRelay *relays[2];
    PsTrainer trainers[2];
    for (unsigned shard = 0; shard < 2; shard++) {
        relays[shard] = relay_to(cluster, shard, transports);
        relay_cut_at_random(relays[shard], 10 + shard, 4000);
    }
    for (int rank = 0; rank < 2; rank++) {
        PsOptions options = cluster_options(cluster, rank, 2);
        options.lanes = n_lanes;
        trainers[rank] = trainer_join_through(options, relays, 2);
        /* A second table takes another lane than the steps, if there is one. */
        trainers[rank].w = declare_table(trainers[rank].client, "second", 1, "add");
    }

    for (int step = 1; step <= 200; step++) {
        CHECK_OK(trainer_step(&trainers[0], 1));
        CHECK_OK(trainer_step(&trainers[1], 1000));
        for (int rank = 0; rank < 2; rank++)
            CHECK_OK(ps_barrier(trainers[rank].client, NULL));
        for (int rank = 0; rank < 2; rank++) {
            CHECK_NEAR(trainer_read(&trainers[rank]), 1001 * step, 0);
            CHECK_INT(ps_steps(trainers[rank].client), step);
        }
    }
    for (unsigned shard = 0; shard < 2; shard++) {
        CHECK_INT(status_number(cluster, shard, "step"), 200);
        CHECK_INT(status_number(cluster, shard, "barriers"), 200);
        check_both_directions_were_cut(relays[shard], 10);
    }
    for (int rank = 0; rank < 2; rank++)
        trainer_finish(&trainers[rank]);
    for (unsigned shard = 0; shard < 2; shard++)
        relay_stop(relays[shard]);
}

NETWORK_TEST(steps_and_barriers_through_random_cuts_count_once)
{
    check_cut_steps(transports, 1);
}

NETWORK_TEST(steps_and_barriers_through_random_cuts_of_four_lanes_count_once)
{
    check_cut_steps(transports, 4);
}

NETWORK_TEST(a_connection_that_dies_without_closing_is_replaced_within_the_lease)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
    PsOptions options = cluster_options(cluster, 0, 1);
    options.lease = 5;
    PsTrainer trainer = trainer_join_through(options, &relay, 1);
    relay_freeze(relay);
    CHECK_OK(trainer_step(&trainer, 3));
    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    CHECK_INT(stats_of(trainer.client, 0).reconnects, 1);
    trainer_finish(&trainer);
}

NETWORK_TEST(with_resends_off_a_broken_link_fails_its_calls_and_later_ones_work)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
    PsOptions options = cluster_options(cluster, 0, 1);
    options.resend = 0;
    PsTrainer trainer = trainer_join_through(options, &relay, 1);
    CHECK_OK(trainer_step(&trainer, 3));

    relay_set_mode(relay, RELAY_NO_ANSWERS);
    uint64_t sent_before = stats_of(trainer.client, 0).bytes_sent;
    PsFuture *fetch = trainer_start_fetch(&trainer);
    AWAIT(stats_of(trainer.client, 0).bytes_sent >= sent_before + N_COPIES * sizeof(int64_t));
    relay_cut(relay);
    relay_set_mode(relay, RELAY_OPEN);
    CHECK_FAILS(outcome_of(fetch), PS_UNAVAILABLE, "prefetch 'w' on shard 0");

    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    CHECK_INT(stats_of(trainer.client, 0).resends, 0);
    trainer_finish(&trainer);
}

NETWORK_TEST(a_client_that_the_server_has_forgotten_is_refused_and_nothing_is_applied_again)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, transports);
    PsOptions options = cluster_options(cluster, 0, 1);
    options.lease = SHORT_LEASE;
    PsTrainer trainer = trainer_join_through(options, &relay, 1);
    CHECK_OK(trainer_step(&trainer, 3));
    /* The room that is reserved for its gradient comes free when the trainer is forgotten. */
    declare_vector(trainer.client, "ballast", MIB, "add");
    int64_t used = status_number(cluster, 0, "memory_used");

    relay_set_mode(relay, RELAY_CLOSED);
    AWAIT(status_number(cluster, 0, "memory_used") < used - (int64_t)(3 * MIB));
    relay_set_mode(relay, RELAY_OPEN);
    CHECK_FAILS(trainer_step(&trainer, 100), PS_EXPELLED, "is forgotten");

    CHECK_OK(ps_recover(trainer.client, PS_CONTINUE));
    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    trainer_finish(&trainer);
}

/* Each new connection begins on gRPC and moves to tcp, with whatever is under way then. */
TEST(moves_to_tcp_between_random_cuts_count_every_operation_once)
{
    check_cut_tensor("tcp,grpc", 2);
    check_cut_steps("tcp,grpc", 1);
}
