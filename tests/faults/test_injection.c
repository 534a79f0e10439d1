/* PS_FAULTS, and the option that stands for it. */
#include "faults/trainer.h"

static PsTrainer join_with(const PsCluster *cluster, const char *faults, const char *mode, bool resend)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.faults = faults;
    options.mode = mode;
    options.resend = resend;
    return trainer_join(options);
}

TEST(each_operation_of_the_type_fails_or_loses_its_answer_so_often_and_is_applied_once)
{
    const struct {
        const char *faults;
        int n_resends; /* of each send */
    } cases[] = {
        {"send_rows:fail=2", 2}, {"send_rows:drop=3", 3}, {" send_rows : fail = 1 , send_rows:drop=1,", 2},
        {"send_rows:fail=0", 0}, {"send:fail=5", 0},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsTrainer trainer = join_with(cluster, cases[i].faults, "async", true);
        for (int n = 0; n < 10; n++)
            CHECK_OK(trainer_send(&trainer, 1));
        CHECK_NEAR(trainer_read(&trainer), 10, 0);
        for (int shard = 0; shard < 2; shard++)
            CHECK_INT(stats_of(trainer.client, shard).resends, 10 * cases[i].n_resends);
        trainer_finish(&trainer);
    }
}

TEST(a_sync_run_is_exact_with_faults_in_every_operation_that_it_uses)
{
    const char *types[] = {"connect", "declare", "open",     "send_rows", "prefetch",
                           "step",    "barrier", "complete", "leave"};
    g_autoptr(GString) faults = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++)
        g_string_append_printf(faults, "%s:fail=1,%s:drop=1,%s:delay=0.001,", types[i], types[i], types[i]);
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[2];
    for (int rank = 0; rank < 2; rank++) {
        PsOptions options = cluster_options(cluster, rank, 2);
        options.faults = faults->str;
        trainers[rank] = trainer_join(options);
    }
    for (int step = 1; step <= 10; step++) {
        CHECK_OK(trainer_step(&trainers[0], 1));
        CHECK_OK(trainer_step(&trainers[1], 100));
        for (int rank = 0; rank < 2; rank++)
            ps_barrier(trainers[rank].client, NULL);
        for (int rank = 0; rank < 2; rank++)
            CHECK_NEAR(trainer_read(&trainers[rank]), 101 * step, 0);
    }
    for (int rank = 0; rank < 2; rank++) {
        CHECK(stats_of(trainers[rank].client, 1).resends >= 10 * 4 * 2);
        trainer_finish(&trainers[rank]);
    }
    CHECK_INT(status_number(cluster, 1, "step"), 10);
}

TEST(faults_in_a_tensor_of_many_blocks_and_in_many_calls_at_once_leave_the_sum_exact)
{
    enum {
        LENGTH = 10 * 65536 + 1
    };
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainer = join_with(cluster, "send:fail=1,send:drop=1,get:drop=1", "async", true);
    PsVariable *big = declare_vector(trainer.client, "big", LENGTH, "add");
    PsVariable *small = declare_vector(trainer.client, "small", 1, "add");
    g_autofree float *ones = g_new(float, LENGTH), *values = g_new(float, LENGTH);
    for (int i = 0; i < LENGTH; i++)
        ones[i] = 1;
    for (int n = 0; n < 3000; n++)
        ps_send(n % 1000 ? small : big, ones, n % 1000 ? 1 : LENGTH, NULL);
    float sum = 0;
    ps_get(small, &sum, 1, NULL);
    ps_get(big, values, LENGTH, NULL);
    CHECK_OK(ps_wait(trainer.client));
    CHECK_NEAR(sum, 2997, 0);
    for (int i = 0; i < LENGTH; i++)
        if (values[i] != 3)
            FAIL("element %d is %g", i, values[i]);
    trainer_finish(&trainer);
}

TEST(with_resends_off_a_failed_send_says_it_was_injected_and_is_not_applied)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsTrainer trainer = join_with(cluster, "send_rows:fail=1", "async", false);
    for (int n = 0; n < 3; n++)
        CHECK_FAILS(trainer_send(&trainer, 1), PS_INJECTED, "injected fault: the send failed");
    CHECK_CONTAINS(ps_error_message(), "send_rows 'w' on shard 0");
    CHECK_NEAR(trainer_read(&trainer), 0, 0);
    trainer_finish(&trainer);
}

TEST(with_resends_off_a_dropped_answer_says_it_was_injected_and_was_applied)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsTrainer trainer = join_with(cluster, "send_rows:drop=1", "async", false);
    for (int n = 0; n < 3; n++)
        CHECK_FAILS(trainer_send(&trainer, 1), PS_INJECTED, "injected fault: the answer was dropped");
    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    trainer_finish(&trainer);
}

TEST(with_resends_off_a_failed_gradient_skips_its_sync_step)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainer = join_with(cluster, "send_rows:drop=1", "sync", false);
    CHECK_FAILS(trainer_step(&trainer, 1), PS_INJECTED, "injected");
    CHECK_NEAR(trainer_read(&trainer), 0, 0);
    CHECK_INT(ps_steps(trainer.client), 1);
    trainer_finish(&trainer);
}

TEST(with_resends_off_a_failed_step_is_reported_and_still_delivered)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainer = join_with(cluster, "step:fail=1", "sync", false);
    for (int step = 1; step <= 3; step++) {
        CHECK_FAILS(trainer_step(&trainer, 1), PS_INJECTED, "step on shard");
        CHECK_NEAR(trainer_read(&trainer), step, 0);
    }
    trainer_finish(&trainer);
}

TEST(a_delayed_operation_takes_at_least_so_long_and_is_not_resent)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainer = join_with(cluster, "send_rows:delay=0.3", "async", true);
    PsTime began = g_get_monotonic_time();
    CHECK_OK(trainer_send(&trainer, 1));
    CHECK(g_get_monotonic_time() - began >= 300 * MILLISECOND);
    CHECK_NEAR(trainer_read(&trainer), 1, 0);
    CHECK_INT(stats_of(trainer.client, 0).resends, 0);
    trainer_finish(&trainer);
}

TEST(a_delay_beyond_the_deadline_is_a_timeout)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsTrainer trainer = join_with(cluster, "prefetch:delay=3600", "async", true);
    CHECK_FAILS(trainer_fetch(&trainer, 0.3), PS_TIMEOUT, "prefetch 'w' timed out");
    CHECK_OK(ps_close(trainer.client));
}

TEST(a_delay_longer_than_the_lease_makes_a_slow_trainer_and_not_a_lost_one)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, 0, 1);
    options.faults = "step:delay=2.5";
    options.lease = SHORT_LEASE;
    PsTrainer trainer = trainer_join(options);
    PsTime began = g_get_monotonic_time();
    CHECK_OK(trainer_step(&trainer, 1));
    CHECK(g_get_monotonic_time() - began >= 2500 * MILLISECOND);
    CHECK_NEAR(trainer_read(&trainer), 1, 0);
    CHECK_INT(stats_of(trainer.client, 0).reconnects, 0);
    trainer_finish(&trainer);
}

TEST(bad_faults_are_refused_at_connect)
{
    const char *cases[][2] = {
        {"push:fail=1", "unknown type of operation 'push'; there are get, send,"},
        {"ping:fail=1", "unknown type of operation 'ping'"},
        {"send:delay=-1", "a delay is 0 to 86400 seconds, not '-1'"},
        {"send:delay=nan", "not 'nan'"},
        {"send:fail=-1", "fail takes a count, not '-1'"},
        {"send:drop=1.5", "drop takes a count, not '1.5'"},
        {"send:fail=", "fail takes a count"},
        {"send:lose=1", "unknown fault 'lose'"},
        {"get:fail=1,send", "not 'send'"},
    };
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        PsOptions options = cluster_options(cluster, 0, 1);
        options.faults = cases[i][0];
        PsClient *client = NULL;
        CHECK_FAILS(ps_connect(&options, &client), PS_INVALID, cases[i][1]);
        CHECK_CONTAINS(ps_error_message(), "PS_FAULTS");
    }
}
