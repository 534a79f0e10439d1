/* Which ids have a row: admission, expiry and the row limit. */
#include "tables/rows.h"

static void take_steps(PsTeam *team, int count)
{
    while (count--)
        team_step(team);
}

TEST(the_kth_gradient_makes_the_row_and_earlier_ones_are_dropped_and_counted)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    static const int wanted[] = {1, 2, 3, 255};
    for (size_t i = 0; i < G_N_ELEMENTS(wanted); i++) {
        g_autofree char *name = g_strdup_printf("t%zu", i);
        PsVariable *table = TABLE(team->ps[0], name, 1, .init = "constant(val=7)", .optimizer = "add",
                                  .admit_after = wanted[i]);
        for (int seen = 1; seen < wanted[i]; seen++)
            send_range(table, 0, 10, 100);
        CHECK_INT(count_found(table, 0, 10), 0);
        CHECK_NEAR(read_row(table, 3), 7, 0);
        send_range(table, 0, 10, 1);
        send_range(table, 0, 10, 2);
        CHECK_NEAR(read_row(table, 3), 7 + 1 + 2, 0);
        CHECK_INT(info_of(team->ps[0], name)->rows, 10);
        CHECK_INT(ps_info(table)->unadmitted, (int64_t)10 * (wanted[i] - 1));
    }
}

TEST(an_assignment_needs_no_admission_and_a_deleted_id_needs_it_again)
{
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add", .admit_after = 2);
    assign_range(table, 5, 1, 10);
    send_range(table, 5, 1, 1);
    CHECK_NEAR(read_row(table, 5), 11, 0);
    for (int round = 0; round < 2; round++) {
        delete_range(table, 5, 1);
        send_range(table, 5, 1, 1);
        CHECK_INT(count_found(table, 5, 1), 0);
        send_range(table, 5, 1, 3);
        CHECK_NEAR(read_row(table, 5), 3, 0);
    }
}

TEST(a_sync_step_is_one_sighting_however_many_send_the_id)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsVariable *tables[2];
    for (int rank = 0; rank < 2; rank++)
        tables[rank] = TABLE(team->ps[rank], "t", 1, .optimizer = "add", .admit_after = 2);
    const float ones[] = {1, 1};
    for (int step = 0; step < 2; step++) {
        for (int i = 0; i < 4; i++)
            CHECK_OK(ps_send_rows(tables[i % 2], (int64_t[]){9, 9}, 2, ones, NULL));
        team_step(team);
        CHECK_NEAR(read_row(tables[0], 9), step ? 8 : 0, 0);
    }
    CHECK_INT(info_of(team->ps[0], "t")->unadmitted, 1);
}

TEST(a_row_expires_after_exactly_so_many_unused_steps_however_often_it_is_read)
{
    static const char *const modes[] = {"sync", "async"};
    for (int i = 0; i < 4; i++) {
        int life = i / 2 ? 5 : 1;
        g_autoptr(PsTeam) team = team_start(2, 1, modes[i % 2]);
        PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add", .expire_steps = life);
        take_steps(team, 3);
        send_range(table, 0, 20, 1);
        team_step(team);
        for (int unused = 0; unused < life; unused++) {
            CHECK_INT(count_found(table, 0, 20), 20);
            if (unused == life - 1)
                send_range(table, 0, 5, 1);
            team_step(team);
        }
        CHECK_INT(count_found(table, 5, 15), 0);
        CHECK_NEAR(read_row(table, 0), 2, 0);
        int64_t ids[20];
        size_t n_scanned = 0;
        for (uint64_t cursor = 0, n_ids = 1; n_ids; n_scanned += n_ids)
            CHECK_OK(ps_scan(table, &cursor, ids, NULL, 20, &n_ids));
        CHECK_INT(n_scanned, 5);
    }
}

TEST(an_assignment_counts_as_a_use)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsVariable *expiring = TABLE(team->ps[0], "expiring", 1, .expire_steps = 2);
    PsVariable *limited = TABLE(team->ps[0], "limited", 1, .max_rows = 400);
    for (int64_t step = 0; step < 50; step++) {
        assign_range(step ? limited : expiring, 1000 + 50 * step, 50, 1);
        CHECK_INT(count_found(expiring, 0, 50) + count_found(limited, 0, 50), step ? 100 : 0);
        assign_range(expiring, 0, 50, 1);
        assign_range(limited, 0, 50, 1);
        team_step(team);
    }
    CHECK_INT(count_found(expiring, 1000, 50), 0);
    CHECK_INT(info_of(team->ps[0], "limited")->rows, 400);
}

TEST(an_expired_id_starts_afresh_with_no_optimizer_state)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsVariable *table = TABLE(team->ps[0], "t", 1, .init = "constant(val=10)",
                              .optimizer = "adagrad(lr=1, lr_decay=1)", .expire_steps = 2);
    for (int life = 0; life < 3; life++) {
        send_range(table, 4, 1, 3);
        team_step(team);
        CHECK_NEAR(read_row(table, 4), 9, 0); /* Adagrad's first update is the rate */
        take_steps(team, 2);
        CHECK_NEAR(read_row(table, 4), 10, 0);
    }
}

TEST(expired_rows_are_freed_with_no_further_call_on_the_table)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add", .expire_steps = 16);
    send_range(table, 0, 5000, 1);
    team_step(team);
    send_range(table, 0, 100, 1);
    take_steps(team, 16);
    for (int tries = 0; info_of(team->ps[0], "t")->expired < 4900 && tries < 6000; tries++)
        g_usleep(10000);
    CHECK_INT(ps_info(table)->expired, 4900);
    CHECK_INT(info_of(team->ps[0], "t")->rows, 100);
}

enum {
    N_IDS = 600,
    WIDTH = 5
};

static float *train_with_everything(unsigned n_shards)
{
    g_autoptr(PsTeam) team = team_start(n_shards, 2, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    PsVariable *tables[2];
    for (int rank = 0; rank < 2; rank++)
        tables[rank] =
            TABLE(team->ps[rank], "t", WIDTH, .init = "normal", .optimizer = "rowwise_adagrad(lr=0.1)",
                  .storage = PS_BFLOAT16, .admit_after = 2, .expire_steps = 4);
    for (int step = 0; step < 40; step++) {
        for (int i = 0; i < 6; i++)
            send_range(tables[i % 2], g_rand_int_range(random, 0, N_IDS - 30), 30,
                       (float)g_rand_double_range(random, -1, 1));
        team_step(team);
    }
    size_t n_found = count_found(tables[0], 0, N_IDS);
    CHECK(n_found > N_IDS / 10 && n_found < N_IDS * 9 / 10);
    return read_range(tables[0], 0, N_IDS);
}

TEST(admission_expiry_and_stochastic_rounding_give_the_same_bits_on_one_shard_and_on_three)
{
    g_autofree void *one = train_with_everything(1), *three = train_with_everything(3);
    CHECK(memcmp(one, three, sizeof(float) * N_IDS * WIDTH) == 0);
}

TEST(a_stream_of_new_ids_evicts_no_hot_id_though_those_were_made_first)
{
    static const char *const modes[] = {"sync", "async"};
    for (int i = 0; i < 2; i++) {
        g_autoptr(PsTeam) team = team_start(2, 1, modes[i]);
        PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add", .max_rows = 10000);
        for (int64_t step = 0; step < 200; step++) {
            send_range(table, step % 4 * 500, 500, 1); /* each hot id comes every fourth step */
            send_range(table, 2000 + step * 500, 500, 1);
            team_step(team);
        }
        g_autofree float *hot = read_range(table, 0, 2000);
        CHECK_INT(floats_unlike(hot, 2000, 50), 0);
        CHECK_INT(count_found(table, 2000 + 196 * 500, 2000), 2000);
        CHECK_INT(info_of(team->ps[0], "t")->rows, 10000);
        CHECK_INT(ps_info(table)->evicted, 2000 + 200 * 500 - 10000);
    }
}

TEST(a_tiny_limit_holds_also_when_it_is_below_the_number_of_shards)
{
    g_autoptr(PsTeam) team = team_start(3, 1, "async");
    for (uint64_t limit = 1; limit <= 7; limit++) {
        g_autofree char *name = g_strdup_printf("t%" PRIu64, limit);
        PsVariable *table = TABLE(team->ps[0], name, 2, .optimizer = "add", .max_rows = limit);
        send_range(table, 0, 60, 1);
        assign_range(table, 60, 60, 1);
        CHECK_INT(count_found(table, 0, 120), limit);
        CHECK_INT(info_of(team->ps[0], name)->evicted, 120 - limit);
    }
}

TEST(declaring_again_changes_no_policy_and_another_storage_is_a_conflict)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    TABLE(team->ps[0], "t", 1, .admit_after = 2, .expire_steps = 3, .max_rows = 4);
    const PsInfo *info = ps_info(TABLE(team->ps[0], "t", 1, .admit_after = 9, .max_rows = 9));
    CHECK(info->admit_after == 2 && info->admit_memory == 4 << 20 && info->expire_steps == 3 &&
          info->max_rows == 4);
    PsVariable *table = NULL;
    PsSpec spec = PS_SPEC_INIT;
    spec.storage = PS_BFLOAT16;
    CHECK_FAILS(ps_declare_table(team->ps[0], "t", 1, &spec, &table), PS_CONFLICT, "bfloat16");
}

TEST(a_policy_that_makes_no_sense_is_refused)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    static const struct {
        PsSpec spec;
        size_t width;
        PsStatus status;
        const char *words;
    } cases[] = {
        {{.admit_after = 256}, 1, PS_INVALID, "at most 255"},
        {{.expire_steps = (1u << 30) + 1}, 1, PS_INVALID, "2^30"},
        {{.storage = PS_FLOAT16}, 1, PS_INVALID, "float32 or bfloat16"},
        {{.max_rows = UINT64_MAX}, 1, PS_INVALID, "row limit"},
        {{.admit_after = 2, .admit_memory = UINT64_C(1) << 40}, 1, PS_EXHAUSTED, "memory budget"},
        {{.max_rows = 1}, 0, PS_INVALID, "only a table"},
        {{.optimizer = "rowwise_adagrad"}, 0, PS_INVALID, "is for tables"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        PsSpec spec = cases[i].spec;
        spec.size = sizeof spec;
        spec.scale = 1;
        PsVariable *variable = NULL;
        CHECK_FAILS(cases[i].width ? ps_declare_table(team->ps[0], "t", cases[i].width, &spec, &variable)
                                   : ps_declare_dense(team->ps[0], "t", NULL, 0, &spec, &variable),
                    cases[i].status, cases[i].words);
    }
}
