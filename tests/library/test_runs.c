/* Async mode, observers, barriers, and one run after another. */
#include "library/team.h"

TEST(in_async_mode_a_gradient_is_applied_whole_on_arrival_and_nobody_waits)
{
    g_autoptr(PsTeam) team = team_start(2, 2, "async");
    for (int step = 1; step <= 5; step++) {
        send_one(team->w[0], 2);
        CHECK_NEAR(read_one(team->w[0]), -2 * step, 0);
        ps_step(team->ps[0], NULL);
    }
    CHECK_OK(ps_wait(team->ps[0]));
    send_one(team->w[1], 3);
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[1]), -13, 0);
    PsProgress progress = PS_PROGRESS_INIT;
    CHECK_OK(ps_progress(team->ps[1], 0, &progress));
    CHECK_INT(progress.step, 5);
}

TEST(a_variable_marked_on_arrival_does_not_wait_for_the_sync_step)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=1)";
    spec.on_arrival = true;
    PsVariable *table = NULL;
    CHECK_OK(ps_declare_table(team->ps[0], "table", 1, &spec, &table));
    send_row(table, 1, 4);
    ps_step(team->ps[0], NULL);
    send_row(table, 1, 2);
    CHECK_NEAR(read_row(table, 1), -6, 0);
}

TEST(an_observer_reads_and_sends_in_the_middle_of_a_step_but_takes_none)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsClient *observer = cluster_connect(team->cluster, -1, 0);
    CHECK(ps_rank(observer) == -1 && ps_trainers(observer) == 0 && ps_shards(observer) == 2);
    PsVariable *w = NULL;
    CHECK_OK(ps_open(observer, "w", &w));
    send_one(team->w[0], 10);
    ps_step(team->ps[0], NULL);
    CHECK_OK(ps_wait(team->ps[0]));
    send_one(w, 1);
    CHECK_NEAR(read_one(w), -1, 0);
    CHECK_FAILS(ps_step(observer, NULL), PS_MISUSE, "observer");
    CHECK_FAILS(ps_barrier(observer, NULL), PS_MISUSE, "observer");
    CHECK_FAILS(ps_complete(observer), PS_MISUSE, "observer");
    ps_step(team->ps[1], NULL);
    CHECK_NEAR(read_one(team->w[1]), -6, 0);
    CHECK_OK(ps_close(observer));
}

TEST(a_trainer_that_has_completed_may_still_read_but_not_step)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsClient *ps = g_steal_pointer(&team->ps[0]);
    send_one(team->w[0], 3);
    ps_step(ps, NULL);
    CHECK_OK(ps_complete(ps));
    CHECK_NEAR(read_one(team->w[0]), -3, 0);
    send_one(team->w[0], 1);
    CHECK_NEAR(read_one(team->w[0]), -4, 0);
    CHECK_FAILS(ps_step(ps, NULL), PS_MISUSE, "completed");
    CHECK_FAILS(ps_close(ps), PS_MISUSE, "completed");
}

TEST(completing_reports_an_earlier_failure_and_still_lets_the_others_go_on)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    send_one(team->w[1], 100); /* its step never comes */
    ps_tune(team->w[1], "speed=3", NULL);
    CHECK_FAILS(ps_complete(team->ps[1]), PS_INVALID, "speed");
    CHECK_OK(ps_close(g_steal_pointer(&team->ps[1])));
    send_one(team->w[0], 3);
    ps_step(team->ps[0], NULL);
    CHECK_NEAR(read_one(team->w[0]), -3, 0);
}

TEST(a_barrier_holds_everybody_until_the_last_has_come)
{
    g_autoptr(PsTeam) team = team_start(2, 3, "async");
    for (int round = 0; round < 3; round++) {
        int last = round;
        PsFuture *barriers[3] = {0};
        for (int i = 1; i < 3; i++)
            CHECK_OK(ps_barrier(team->ps[(last + i) % 3], detached(&barriers[i])));
        CHECK(is_held(barriers[1]) && is_held(barriers[2]));
        send_one(team->w[last], 1);
        CHECK_OK(ps_barrier(team->ps[last], detached(&barriers[0])));
        CHECK_OK(finish(barriers[1]));
        CHECK_NEAR(read_one(team->w[(last + 1) % 3]), -(round + 1), 0);
        CHECK_OK(finish(barriers[2]));
        CHECK_OK(finish(barriers[0]));
    }
}

TEST(a_barrier_does_not_wait_for_a_trainer_that_has_completed)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsFuture *barrier = NULL;
    CHECK_OK(ps_barrier(team->ps[0], detached(&barrier)));
    CHECK(is_held(barrier));
    leave(g_steal_pointer(&team->ps[1]));
    CHECK_OK(finish(barrier));
}

TEST(after_a_timeout_the_next_barrier_is_the_same_one)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsCallOptions brief = PS_CALL_OPTIONS_INIT;
    brief.timeout = 0.1;
    ps_barrier(team->ps[0], &brief);
    CHECK_FAILS(ps_wait(team->ps[0]), PS_TIMEOUT, "barrier");
    for (int rank = 0; rank < 2; rank++)
        ps_barrier(team->ps[rank], NULL);
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(ps_wait(team->ps[rank]));

    PsFuture *next = NULL;
    CHECK_OK(ps_barrier(team->ps[1], detached(&next)));
    CHECK(is_held(next));
    ps_barrier(team->ps[0], NULL);
    CHECK_OK(finish(next));
}

TEST(later_runs_of_other_sizes_and_modes_go_on_from_the_trained_values)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    const struct {
        const char *mode;
        int size;
        float after;
    } runs[] = {{"sync", 2, -1}, {"sync", 2, -2}, {"async", 3, -5}, {"sync", 1, -6}};
    for (size_t run = 0; run < G_N_ELEMENTS(runs); run++) {
        PsClient *ps[3] = {0};
        PsVariable *w = NULL;
        for (int rank = 0; rank < runs[run].size; rank++) {
            PsOptions options = cluster_options(cluster, rank, runs[run].size);
            options.mode = runs[run].mode;
            CHECK_OK(ps_connect(&options, &ps[rank]));
            CHECK_INT(ps_steps(ps[rank]), run);
        }
        for (int rank = 0; rank < runs[run].size; rank++) {
            w = declare_vector(ps[rank], "w", 1, "sgd(lr=1)");
            send_one(w, 1);
            ps_step(ps[rank], NULL);
            ps_barrier(ps[rank], NULL);
        }
        for (int rank = 0; rank < runs[run].size; rank++)
            CHECK_OK(ps_wait(ps[rank]));
        CHECK_NEAR(read_one(w), runs[run].after, 0);
        for (int rank = 0; rank < runs[run].size; rank++)
            leave(ps[rank]);
    }
}

TEST(jobs_on_one_server_share_neither_variables_nor_steps)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsOptions options = cluster_options(team->cluster, 0, 1);
    options.job = "other";
    PsClient *ps = NULL;
    CHECK_OK(ps_connect(&options, &ps));
    PsVariable *w = declare_vector(ps, "w", 1, "add");
    send_one(w, 7);
    ps_step(ps, NULL);
    CHECK_NEAR(read_one(w), 7, 0);
    CHECK_NEAR(read_one(team->w[0]), 0, 0);
    CHECK_INT(ps_steps(team->ps[0]), 0);
    leave(ps);
}

TEST(completing_tells_of_gradients_that_no_step_followed)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    send_one(team->w[0], 1);
    team_step(team);
    send_one(team->w[0], 2);
    CHECK_FAILS(ps_complete(team->ps[0]), PS_MISUSE, "no step followed its last gradients");
    CHECK_NEAR(read_one(team->w[0]), -1, 0);
    CHECK_OK(ps_close(g_steal_pointer(&team->ps[0])));
}
