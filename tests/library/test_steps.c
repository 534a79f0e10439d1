/* Sync steps, with several trainers in this one process. */
#include "library/team.h"

TEST(steps_after_a_trainer_completes_are_averaged_over_the_others)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    const int n_steps[] = {10, 10, 7};
    const float gradients[] = {1, 2, 9};
    PsClient *clients[3];
    PsVariable *w[3];
    for (int rank = 0; rank < 3; rank++) {
        clients[rank] = cluster_connect(cluster, rank, 3);
        w[rank] = declare_vector(clients[rank], "w", 1, "sgd(lr=1)");
    }
    for (int step = 1; step <= 10; step++) {
        for (int rank = 0; rank < 3 && step <= n_steps[rank]; rank++) {
            ps_send(w[rank], &gradients[rank], 1, NULL);
            ps_step(clients[rank], NULL);
            CHECK_OK(step == n_steps[rank] ? ps_complete(clients[rank]) : ps_wait(clients[rank]));
        }
        float value = 0;
        ps_get(w[0], &value, 1, NULL);
        CHECK_OK(ps_wait(clients[0]));
        CHECK_NEAR(value, step <= 7 ? -4 * step : -28 - 1.5 * (step - 7), 0);
    }
    for (int rank = 0; rank < 3; rank++)
        CHECK_OK(ps_close(clients[rank]));
}

static PsStatus step_with(PsClient *client, double weight, bool skip, const char *state)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.weight = weight;
    options.skip = skip;
    options.state = state;
    options.state_size = state ? strlen(state) + 1 : 0;
    return ps_step(client, &options);
}

TEST(four_shards_with_a_single_element_take_their_steps)
{
    g_autoptr(PsTeam) team = team_start(4, 2, NULL);
    for (int step = 1; step <= 5; step++) {
        send_one(team->w[0], 1);
        send_one(team->w[1], 3);
        team_step(team);
        CHECK_NEAR(read_one(team->w[step % 2]), -2 * step, 0);
    }
}

TEST(a_step_with_no_ids_or_no_gradients_at_all_counts)
{
    g_autoptr(PsTeam) team = team_start(4, 2, NULL);
    PsVariable *table = declare_table(team->ps[0], "table", 1, "sgd(lr=1)");
    CHECK_OK(ps_send_rows(table, NULL, 0, NULL, NULL));
    team_step(team);
    team_step(team);
    CHECK_OK(ps_prefetch(table, NULL, 0, NULL, NULL));
    send_row(table, 1, 6);
    team_step(team);
    CHECK_NEAR(read_row(table, 1), -3, 0);
    CHECK_INT(ps_steps(team->ps[1]), 3);
}

TEST(a_read_waits_until_every_trainer_has_taken_the_step)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    send_one(team->w[0], 2);
    ps_step(team->ps[0], NULL);
    float value = 0;
    PsFuture *read = NULL;
    CHECK_OK(ps_get(team->w[0], &value, 1, detached(&read)));
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK(is_held(read));
    CHECK_NEAR(read_one(team->w[1]), 0, 0);
    send_one(team->w[1], 4);
    ps_step(team->ps[1], NULL);
    CHECK_OK(finish(read));
    CHECK_NEAR(value, -3, 0);
}

TEST(a_trainer_may_queue_many_steps_ahead_of_the_other)
{
    g_autoptr(PsTeam) team = team_start(3, 2, NULL);
    float seen[2][30];
    for (int rank = 0; rank < 2; rank++) {
        for (int step = 0; step < 30; step++) {
            send_one(team->w[rank], rank ? 2 : 2 * step);
            ps_step(team->ps[rank], NULL);
            ps_get(team->w[rank], &seen[rank][step], 1, NULL);
        }
    }
    for (int rank = 0; rank < 2; rank++) {
        CHECK_OK(ps_wait(team->ps[rank]));
        for (int step = 0; step < 30; step++)
            CHECK_NEAR(seen[rank][step], -(step + 1) * (step + 2) / 2.0, 0);
    }
}

TEST(the_mean_is_weighted_also_by_a_trainer_that_sent_nothing)
{
    g_autoptr(PsTeam) team = team_start(2, 3, NULL);
    const int weights[] = {1, 3, 4}, gradients[] = {8, 16};
    PsVariable *table = NULL;
    for (int rank = 0; rank < 3; rank++) {
        table = declare_table(team->ps[rank], "table", 1, "sgd(lr=1)");
        if (rank < 2) {
            send_one(team->w[rank], gradients[rank]);
            send_row(table, rank, gradients[rank]);
            send_row(table, 9, gradients[rank]);
        }
        step_with(team->ps[rank], weights[rank], false, NULL);
    }
    CHECK_NEAR(read_one(team->w[0]), -(1 * 8 + 3 * 16) / 8.0, 0);
    CHECK_NEAR(read_row(table, 9), -(1 * 8 + 3 * 16) / 8.0, 0);
    CHECK_NEAR(read_row(table, 0), -1 * 8 / 8.0, 0);
    CHECK_NEAR(read_row(table, 1), -3 * 16 / 8.0, 0);
}

TEST(a_step_whose_weights_are_all_zero_changes_nothing)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    send_one(team->w[0], 5);
    step_with(team->ps[0], 0, false, NULL);
    CHECK_NEAR(read_one(team->w[0]), 0, 0);
    send_one(team->w[0], 2);
    team_step(team);
    CHECK_NEAR(read_one(team->w[0]), -2, 0);
}

TEST(a_skipped_step_has_no_share_in_the_mean_and_leaves_nothing_behind)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    send_one(team->w[0], 100);
    step_with(team->ps[0], 5, true, NULL);
    send_one(team->w[1], 4);
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[0]), -4, 0);
    send_one(team->w[0], 2);
    team_step(team);
    CHECK_NEAR(read_one(team->w[0]), -5, 0);
}

TEST(two_sends_in_a_step_are_one_update_and_none_is_no_update)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsVariable *v = declare_vector(team->ps[0], "v", 1, "sgd(lr=1, momentum=0.5)");
    send_one(v, 1);
    send_one(v, 3);
    team_step(team);
    CHECK_NEAR(read_one(v), -4, 0);
    team_step(team);
    CHECK_NEAR(read_one(v), -4, 0);
    send_one(v, 0);
    team_step(team);
    CHECK_NEAR(read_one(v), -6, 0);
}

TEST(a_sum_is_scaled_and_ignores_weights_and_add_sums_unless_told_otherwise)
{
    const struct {
        const char *name, *optimizer;
        PsReduce reduce;
        double scale, expected;
    } cases[] = {
        {"scaled", "sgd(lr=1)", PS_REDUCE_SUM, 0.25, -3},
        {"counter", "add", PS_REDUCE_DEFAULT, 1, 12},
        {"average", "add", PS_REDUCE_MEAN, 1, 7},
    };
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        PsSpec spec = PS_SPEC_INIT;
        spec.optimizer = cases[i].optimizer;
        spec.reduce = cases[i].reduce;
        spec.scale = cases[i].scale;
        g_autofree char *table_name = g_strconcat(cases[i].name, " rows", NULL);
        PsVariable *dense = NULL, *table = NULL;
        for (int rank = 0; rank < 2; rank++) {
            CHECK_OK(ps_declare_dense(team->ps[rank], cases[i].name, NULL, 0, &spec, &dense));
            CHECK_OK(ps_declare_table(team->ps[rank], table_name, 1, &spec, &table));
            send_one(dense, rank ? 8 : 4);
            send_row(table, 3, rank ? 8 : 4);
            step_with(team->ps[rank], rank ? 3 : 1, false, NULL);
        }
        CHECK_NEAR(read_one(dense), cases[i].expected, 0);
        CHECK_NEAR(read_row(table, 3), cases[i].expected, 0);
    }
}

TEST(gradients_are_summed_in_rank_order_whoever_comes_first)
{
    g_autoptr(PsTeam) team = team_start(1, 3, NULL);
    const float gradients[] = {1e8f, -1e8f, 1}; /* the 1 survives only if it is added last */
    PsVariable *sum = NULL;
    for (int rank = 2; rank >= 0; rank--) {
        sum = declare_vector(team->ps[rank], "sum", 1, "add");
        ps_send(sum, &gradients[rank], 1, NULL);
        ps_step(team->ps[rank], NULL);
        CHECK_OK(ps_wait(team->ps[rank]));
    }
    CHECK_NEAR(read_one(sum), 1, 0);
}

TEST(a_trainers_state_is_committed_with_the_step_and_stays_until_replaced)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsClient *observer = cluster_connect(team->cluster, -1, 0);
    PsProgress progress = PS_PROGRESS_INIT;
    step_with(team->ps[0], 1, false, "batch 1");
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK_OK(ps_progress(observer, 0, &progress));
    CHECK(progress.step == 0 && progress.state_size == 0);

    ps_step(team->ps[1], NULL);
    team_step(team);
    CHECK_OK(ps_progress(team->ps[1], 0, &progress));
    CHECK(progress.step == 2 && progress.state_size == sizeof "batch 1");
    CHECK_CONTAINS((char *)progress.state, "batch 1");
    CHECK_OK(ps_progress(observer, 1, &progress));
    CHECK(progress.step == 2 && progress.state_size == 0);

    g_autofree char *largest = g_strnfill(PS_MAX_STATE - 1, 'x');
    g_autofree char *too_large = g_strnfill(PS_MAX_STATE, 'x');
    CHECK_FAILS(step_with(team->ps[0], 1, false, too_large), PS_INVALID, "4096");
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "4096");
    step_with(team->ps[0], 1, true, largest);
    ps_step(team->ps[1], NULL);
    CHECK_OK(ps_progress(team->ps[0], 0, &progress));
    CHECK(progress.step == 3 && memcmp(progress.state, largest, PS_MAX_STATE) == 0);
    leave(observer);
}
