/* Reads that mark absent ids, deleting, and what travels. */
#include "tables/rows.h"

TEST(each_position_of_a_read_is_marked_and_absent_ids_may_read_as_zeros)
{
    enum {
        COUNT = 60000
    }; /* several batches for each shard */
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    g_autofree int64_t *ids = range(0, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        ids[i] = ids[i] * 7919 % 40000;
    g_autofree float *rows = g_new(float, (size_t)3 * COUNT);
    g_autofree bool *found = g_new(bool, COUNT);
    for (int variant = 0; variant < 4; variant++) {
        PsVariable *table = TABLE(team->ps[0], "t", 3, .init = "constant(val=7)",
                                  .wire = variant / 2 ? PS_BFLOAT16 : PS_FLOAT32);
        assign_range(table, 0, 15000, 2);
        PsCallOptions options = PS_CALL_OPTIONS_INIT;
        options.found = memset(found, variant % 2, COUNT);
        options.zeros = variant % 2;
        CHECK_OK(ps_prefetch(table, ids, COUNT, rows, &options));
        CHECK_OK(ps_wait(team->ps[0]));
        size_t n_wrong = 0;
        for (size_t i = 0; i < COUNT; i++)
            n_wrong += (found[i] != (ids[i] < 15000)) + floats_unlike(rows + 3 * i, 3,
                                                                      ids[i] < 15000  ? 2.0f
                                                                      : options.zeros ? 0.0f
                                                                                      : 7.0f);
        CHECK_INT(n_wrong, 0);
    }
}

TEST(reads_create_no_row_and_do_not_count_for_admission)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    PsVariable *table = TABLE(team->ps[0], "t", 2, .init = "normal", .optimizer = "add", .admit_after = 2);
    PsClient *observer = cluster_connect(team->cluster, -1, 0);
    PsVariable *observed = NULL;
    CHECK_OK(ps_open(observer, "t", &observed));
    CHECK_INT(count_found(observed, 0, 100) + count_found(table, 0, 100), 0);
    send_range(table, 0, 100, 1);
    CHECK_INT(info_of(observer, "t")->rows, 0);
    leave(observer);
}

TEST(a_repeated_id_travels_once)
{
    enum {
        COUNT = 5000
    };
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsVariable *table = TABLE(team->ps[0], "t", 16, .optimizer = "add");
    g_autofree int64_t *ids = range(0, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        ids[i] %= 10;
    g_autofree float *ones = floats_new((size_t)16 * COUNT, 1), *rows = floats_new((size_t)16 * COUNT, 0);
    PsShardStats before = PS_SHARD_STATS_INIT, after = PS_SHARD_STATS_INIT;
    CHECK_OK(ps_shard_stats(team->ps[0], 0, &before));
    CHECK_OK(ps_send_rows(table, ids, COUNT, ones, NULL));
    CHECK_OK(ps_prefetch(table, ids, COUNT, rows, NULL));
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK_OK(ps_shard_stats(team->ps[0], 0, &after));
    CHECK_INT(floats_unlike(rows, (size_t)16 * COUNT, 500), 0);
    CHECK_NEAR(after.bytes_sent - before.bytes_sent, 10 * (8 + 64 + 8),
               600); /* records, and perhaps a ping */
    CHECK_NEAR(after.bytes_received - before.bytes_received, 10 * 64, 600);
}

TEST(a_delete_keeps_its_place_among_calls_and_takes_the_optimizer_state_along)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    PsVariable *table =
        TABLE(team->ps[0], "t", 1, .init = "constant(val=10)", .optimizer = "sgd(lr=1, momentum=1)");
    const int64_t id = 3;
    float seen[3];
    CHECK_OK(send_row(table, id, 4));
    CHECK_OK(ps_prefetch(table, &id, 1, &seen[0], NULL));
    CHECK_OK(ps_delete_rows(table, (int64_t[]){3, 99, 3}, 3, NULL));
    CHECK_OK(ps_delete_rows(table, NULL, 0, NULL));
    CHECK_OK(ps_prefetch(table, &id, 1, &seen[1], NULL));
    CHECK_OK(send_row(table, id, 1));
    CHECK_OK(ps_prefetch(table, &id, 1, &seen[2], NULL));
    CHECK_OK(ps_wait(team->ps[0]));
    CHECK(seen[0] == 6 && seen[1] == 10 && seen[2] == 9);
    CHECK_FAILS(ps_delete_rows(team->w[0], &id, 1, NULL), PS_INVALID, "delete_rows 'w'");
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "");
}

TEST(a_delete_of_many_batches_leaves_the_other_rows)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsVariable *table = TABLE(team->ps[0], "t", 1, .wire = PS_BFLOAT16);
    assign_range(table, 0, 100000, 1);
    delete_range(table, 20000, 90000);
    CHECK_INT(count_found(table, 0, 20000), 20000);
    CHECK_INT(info_of(team->ps[0], "t")->rows, 20000);
}

TEST(in_a_sync_run_the_lowest_rank_wins_between_a_delete_and_an_assignment)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsVariable *tables[] = {TABLE(team->ps[0], "t", 1), TABLE(team->ps[1], "t", 1)};
    for (int variant = 0; variant < 4; variant++) {
        int deleter = variant % 2;
        for (int turn = 0; turn < 2; turn++) {
            int rank = turn ^ variant / 2;
            if (rank == deleter)
                delete_range(tables[rank], 0, 10);
            else
                assign_range(tables[rank], 0, 10, 1);
        }
        team_step(team);
        CHECK_INT(count_found(tables[0], 0, 10), deleter == 0 ? 0 : 10);
    }
}

TEST(in_a_sync_run_a_delete_follows_the_last_step_and_precedes_the_gradients_of_the_next)
{
    g_autoptr(PsTeam) team = team_start(1, 2, NULL);
    PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add");
    CHECK_OK(send_row(table, 1, 5));
    CHECK_OK(send_row(table, 2, 5));
    CHECK_OK(ps_step(team->ps[0], NULL));
    CHECK_OK(send_row(table, 2, 3));
    CHECK_OK(ps_delete_rows(table, (int64_t[]){1, 2}, 2, NULL));
    CHECK_OK(ps_step(team->ps[1], NULL));
    team_step(team);
    CHECK_INT(count_found(table, 1, 1), 0);
    CHECK_NEAR(read_row(table, 2), 3, 0);
}
