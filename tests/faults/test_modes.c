/* Who waits for whom in each mode, and what a wait that fails says. */
#include "faults/trainer.h"

#define BRIEFLY 1.0 /* the timeout of a call that must not succeed */

static void join_all(PsTrainer *trainers, int n_trainers, PsOptions options)
{
    for (options.rank = 0; options.rank < n_trainers; options.rank++)
        trainers[options.rank] = trainer_join(options);
}

static void finish_all(PsTrainer *trainers, int n_trainers)
{
    for (int rank = 0; rank < n_trainers; rank++)
        trainer_finish(&trainers[rank]);
}

TEST(a_sync_read_that_times_out_names_the_ranks_that_have_not_stepped)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[4];
    join_all(trainers, G_N_ELEMENTS(trainers), cluster_options(cluster, 0, 4));
    CHECK_OK(trainer_step(&trainers[0], 1));
    CHECK_OK(trainer_step(&trainers[2], 100));
    CHECK_FAILS(trainer_fetch(&trainers[0], BRIEFLY), PS_TIMEOUT, "waiting for ranks 1 and 3 to take step 1");
    CHECK_CONTAINS(ps_error_message(), "prefetch 'w' timed out after 1 s");

    CHECK_OK(trainer_step(&trainers[1], 10));
    CHECK_OK(trainer_step(&trainers[3], 1000));
    CHECK_NEAR(trainer_read(&trainers[0]), 1111, 0);
    finish_all(trainers, 4);
}

TEST(a_barrier_that_times_out_names_the_missing_ranks_and_can_be_tried_again)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[3] = {trainer_join(cluster_options(cluster, 0, 3)),
                             trainer_join(cluster_options(cluster, 1, 3))};
    PsCallOptions brief = PS_CALL_OPTIONS_INIT;
    brief.timeout = BRIEFLY;
    ps_barrier(trainers[0].client, &brief);
    CHECK_FAILS(ps_wait(trainers[0].client), PS_TIMEOUT,
                "waiting for ranks 1 and 2 to reach the barrier (rank 2 has not connected)");

    trainers[2] = trainer_join(cluster_options(cluster, 2, 3));
    for (int rank = 0; rank < 3; rank++)
        ps_barrier(trainers[rank].client, NULL);
    for (int rank = 0; rank < 3; rank++)
        CHECK_OK(ps_wait(trainers[rank].client));
    CHECK_INT(status_number(cluster, 0, "barriers"), 1);
    finish_all(trainers, 3);
}

TEST(a_stale_reader_runs_ahead_by_the_bound_and_no_further)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.mode = "stale:2";
    PsTrainer trainers[2], *fast = &trainers[0], *slow = &trainers[1];
    join_all(trainers, G_N_ELEMENTS(trainers), options);
    for (int step = 1; step <= 2; step++) {
        CHECK_OK(trainer_step(fast, 1));
        CHECK_NEAR(trainer_read(fast), step, 0);
    }
    CHECK_OK(trainer_step(fast, 1));
    CHECK_FAILS(trainer_fetch(fast, BRIEFLY), PS_TIMEOUT, "waiting for rank 1 to take step 1");
    CHECK_NEAR(trainer_read(slow), 3, 0);

    PsFuture *fetch = trainer_start_fetch(fast);
    CHECK_OK(trainer_step(slow, 100));
    CHECK_OK(outcome_of(fetch));
    CHECK_NEAR(trainer_value(fast), 103, 0);
    CHECK_INT(ps_steps(slow->client), 1);
    CHECK_INT(status_number(cluster, 1, "step"), 3);
    finish_all(trainers, 2);
}

TEST(a_stale_reader_does_not_wait_for_a_trainer_that_has_completed)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.mode = "stale:0";
    PsTrainer trainers[2];
    join_all(trainers, G_N_ELEMENTS(trainers), options);
    CHECK_OK(trainer_step(&trainers[0], 1));
    PsFuture *fetch = trainer_start_fetch(&trainers[0]);
    CHECK_FAILS(ps_future_wait(fetch, 0.2), PS_PENDING, "");
    trainer_finish(&trainers[1]);
    CHECK_OK(outcome_of(fetch));
    CHECK_NEAR(trainer_value(&trainers[0]), 1, 0);
    trainer_finish(&trainers[0]);
}

TEST(an_async_trainer_waits_for_nobody_and_needs_no_step)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.mode = "async";
    PsTrainer trainers[2];
    join_all(trainers, G_N_ELEMENTS(trainers), options);
    for (int step = 1; step <= 20; step++) {
        CHECK_OK(trainer_step(&trainers[0], 1));
        CHECK_NEAR(trainer_read(&trainers[0]), step, 0);
    }
    CHECK_OK(trainer_send(&trainers[1], 100));
    CHECK_NEAR(trainer_read(&trainers[0]), 120, 0);
    CHECK_INT(status_number(cluster, 0, "step"), 20);
    finish_all(trainers, 2);
}

TEST(a_gradient_too_late_for_the_quorum_is_dropped_and_counted_and_its_sender_moves_up)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 3);
    options.quorum = 2;
    PsTrainer trainers[3], *straggler = &trainers[2];
    join_all(trainers, G_N_ELEMENTS(trainers), options);
    for (int step = 1; step <= 5; step++) {
        CHECK_OK(trainer_step(&trainers[0], 1));
        CHECK_OK(trainer_step(&trainers[1], 10));
        CHECK_NEAR(trainer_read(&trainers[0]), 11 * step, 0);
        CHECK_NEAR(trainer_read(&trainers[1]), 11 * step, 0);
    }

    CHECK_OK(trainer_step(straggler, 1000));
    CHECK_NEAR(trainer_read(straggler), 55, 0);
    CHECK_INT(ps_steps(straggler->client), 5);
    for (unsigned shard = 0; shard < 2; shard++)
        CHECK_INT(status_number(cluster, shard, "dropped_gradients"), 1);

    CHECK_OK(trainer_step(straggler, 100));
    CHECK_OK(trainer_step(&trainers[0], 1));
    CHECK_NEAR(trainer_read(straggler), 156, 0);
    finish_all(trainers, 3);
}

TEST(a_quorum_step_is_the_mean_over_those_who_made_it)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, 0, 3);
    options.quorum = 2;
    PsTrainer trainers[3];
    join_all(trainers, G_N_ELEMENTS(trainers), options);
    const float gradients[] = {2, 6, 1000};
    PsVariable *v = NULL;
    for (int rank = 0; rank < 3; rank++) {
        v = declare_vector(trainers[rank].client, "v", 1, "sgd(lr=1)");
        ps_send(v, &gradients[rank], 1, NULL);
        CHECK_OK(trainer_step(&trainers[rank], 0));
    }
    float value = 0;
    ps_get(v, &value, 1, NULL);
    CHECK_OK(ps_wait(trainers[2].client));
    CHECK_NEAR(value, -4, 0);
    finish_all(trainers, 3);
}

TEST(a_variable_applied_on_arrival_waits_for_no_step_of_a_sync_run)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[2];
    join_all(trainers, G_N_ELEMENTS(trainers), cluster_options(cluster, 0, 2));
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=1)";
    spec.on_arrival = true;
    PsVariable *eager = NULL;
    CHECK_OK(ps_declare_dense(trainers[0].client, "eager", &(int64_t){1}, 1, &spec, &eager));

    const float gradient = 4;
    float value = 0;
    ps_send(eager, &gradient, 1, NULL);
    CHECK_OK(trainer_step(&trainers[0], 1));
    PsFuture *fetch = trainer_start_fetch(&trainers[0]);
    ps_send(eager, &gradient, 1, NULL);
    ps_get(eager, &value, 1, NULL);
    CHECK_OK(ps_wait(trainers[0].client));
    CHECK_NEAR(value, -8, 0);
    CHECK_FAILS(ps_future_wait(fetch, 0), PS_PENDING, "");
    CHECK_NEAR(trainer_read(&trainers[1]), 0, 0);

    CHECK_OK(trainer_step(&trainers[1], 10));
    CHECK_OK(outcome_of(fetch));
    CHECK_NEAR(trainer_value(&trainers[0]), 11, 0);
    finish_all(trainers, 2);
}
