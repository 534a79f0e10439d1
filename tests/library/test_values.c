/* Values there and back: shapes, ids, dtypes, the order of calls, and edits that conflict. */
#include <math.h>

#include "library/team.h"

TEST(zero_minus_one_and_the_extremes_are_ordinary_distinct_ids)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    const int64_t ids[] = {0, -1, 1, INT64_MIN, INT64_MAX, INT64_MIN + 1, UINT32_MAX, INT64_C(1) << 32};
    const float gradients[] = {1, 2, 3, 4, 5, 6, 7, 8};
    PsVariable *table = declare_table(team->ps[0], "table", 1, "add");
    ps_send_rows(table, ids, G_N_ELEMENTS(ids), gradients, NULL);
    team_step(team);
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        CHECK_NEAR(read_row(table, ids[i]), gradients[i], 0);
    CHECK_NEAR(read_row(table, 2), 0, 0);
    CHECK_OK(ps_open(team->ps[0], "table", &table));
    CHECK_INT(ps_info(table)->rows, G_N_ELEMENTS(ids)); /* the read of id 2 made none */
}

TEST(empty_tensors_and_scalars_work)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "sgd(lr=1)";
    spec.values = &(float){5};
    PsVariable *empty = NULL, *scalar = NULL;
    CHECK_OK(ps_declare_dense(team->ps[0], "empty", (int64_t[]){3, 0, 2}, 3, &spec, &empty));
    CHECK_OK(ps_declare_dense(team->ps[0], "scalar", NULL, 0, &spec, &scalar));
    CHECK(ps_info(empty)->n_elements == 0 && ps_info(empty)->n_dims == 3 && ps_info(scalar)->n_dims == 0);
    CHECK_OK(ps_assign(empty, NULL, 0, NULL));
    CHECK_OK(ps_send(empty, NULL, 0, NULL));
    CHECK_OK(ps_tune(empty, "lr=2", NULL));
    send_one(scalar, 2);
    team_step(team);
    read_all(empty, NULL);
    CHECK_NEAR(read_one(scalar), 3, 0);
}

TEST(every_dtype_comes_back_bit_for_bit_around_the_ends_of_blocks)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    const size_t sizes[] = {4, 8, 2, 2, 8, 4, 2, 1, 1, 1};
    const int64_t lengths[] = {1, BLOCK - 1, BLOCK, 3 * BLOCK + 1};
    for (PsDtype dtype = PS_FLOAT32; dtype <= PS_BOOL; dtype++) {
        for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
            size_t size = (size_t)lengths[i] * sizes[dtype];
            g_autofree uint8_t *there = g_malloc(size), *back = g_malloc0(size);
            for (size_t at = 0; at < size; at++)
                there[at] = (uint8_t)(g_rand_int(random) & (dtype == PS_BOOL ? 1 : 0xff));
            g_autofree char *name = g_strdup_printf("%d %zu", dtype, i);
            PsSpec spec = PS_SPEC_INIT;
            spec.dtype = dtype;
            PsVariable *variable = NULL;
            CHECK_OK(ps_declare_dense(team->ps[0], name, &lengths[i], 1, &spec, &variable));
            CHECK_INT(ps_info(variable)->bytes, size);
            ps_assign(variable, there, (size_t)lengths[i], NULL);
            read_all(variable, back);
            CHECK(memcmp(there, back, size) == 0);
        }
    }
}

TEST(batches_of_many_frames_keep_each_row_in_its_place)
{
    const struct {
        const char *name;
        size_t width, n_ids;
    } tables[] = {{"narrow", 3, 100000}, {"widest", BLOCK, 8}};
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    for (size_t t = 0; t < G_N_ELEMENTS(tables); t++) {
        size_t width = tables[t].width, n_ids = tables[t].n_ids, count = width * n_ids;
        PsVariable *table = declare_table(team->ps[0], tables[t].name, width, "add");
        g_autofree int64_t *ids = g_new(int64_t, n_ids);
        g_autofree float *sent = g_new(float, count), *rows = floats_new(count, -1);
        for (size_t i = 0; i < n_ids; i++)
            ids[i] = (int64_t)(i % (n_ids / 2)) * 7919 - 1000; /* each comes twice */
        for (size_t i = 0; i < count; i++)
            sent[i] = (float)i;
        ps_send_rows(table, ids, n_ids, sent, NULL);
        ps_step(team->ps[0], NULL);
        ps_prefetch(table, ids, n_ids, rows, NULL);
        CHECK_OK(ps_wait(team->ps[0]));
        size_t half = count / 2, n_wrong = 0;
        for (size_t i = 0; i < count; i++)
            n_wrong += rows[i] != sent[i % half] + sent[i % half + half];
        CHECK_INT(n_wrong, 0);
    }
}

TEST(of_repeated_assignments_the_last_wins_and_ids_are_copied_at_once)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsVariable *table = declare_table(team->ps[0], "table", 1, NULL);
    int64_t ids[] = {4, 8, 4, 4};
    const float rows[] = {1, 2, 3, 5};
    ps_step(team->ps[0], NULL);
    ps_assign_rows(table, ids, 4, rows, NULL);
    memset(ids, 0, sizeof ids);
    CHECK_NEAR(read_row(table, 4), 5, 0);
    CHECK_NEAR(read_row(table, 8), 2, 0);
    CHECK_NEAR(read_row(table, 0), 0, 0);
}

TEST(calls_on_one_variable_take_effect_in_the_order_they_were_made)
{
    enum {
        LENGTH = 4 * BLOCK + 5,
        N_ROUNDS = 8
    };
    g_autoptr(PsTeam) team = team_start(3, 1, "async");
    PsVariable *v = declare_vector(team->ps[0], "v", LENGTH, "sgd(lr=1)");
    g_autofree float *ones = floats_new(LENGTH, 1), *hundreds = floats_new(LENGTH, 100);
    g_autofree float *seen = floats_new((size_t)N_ROUNDS * LENGTH, 0);
    for (size_t round = 0; round < N_ROUNDS; round++) {
        g_autofree char *rate = g_strdup_printf("lr=%zu", round);
        ps_assign(v, hundreds, LENGTH, NULL);
        ps_tune(v, rate, NULL);
        ps_send(v, ones, LENGTH, NULL);
        ps_get(v, seen + round * LENGTH, LENGTH, NULL);
    }
    CHECK_OK(ps_wait(team->ps[0]));
    for (size_t round = 0; round < N_ROUNDS; round++)
        CHECK_INT(floats_unlike(seen + round * LENGTH, LENGTH, (float)(100 - round)), 0);
}

TEST(the_lowest_rank_wins_conflicting_edits_in_any_order)
{
    g_autoptr(PsTeam) team = team_start(2, 3, NULL);
    const int orders[][3] = {{0, 1, 2}, {2, 1, 0}, {1, 0, 2}};
    const char *rates[] = {"lr=2", "lr=4", "lr=8"};
    const float rows[3][2] = {{10, 10}, {20, 20}, {30, 30}};
    for (int64_t round = 0; round < 3; round++) {
        PsVariable *table = NULL;
        for (int i = 0; i < 3; i++) {
            int rank = orders[round][i];
            table = declare_table(team->ps[rank], "table", 1, NULL);
            assign_one(team->w[rank], 10 * (rank + 1));
            ps_tune(team->w[rank], rates[rank], NULL);
            ps_assign_rows(table, (int64_t[]){round, 100 + rank}, 2, rows[rank], NULL);
            send_one(team->w[rank], 1);
            CHECK_OK(ps_wait(team->ps[rank]));
        }
        team_step(team);
        CHECK_NEAR(read_one(team->w[2]), 10 - 2, 0);
        CHECK_NEAR(read_row(table, round), 10, 0);
        CHECK_NEAR(read_row(table, 102), 30, 0); /* nobody else wanted it */
    }
}

TEST(edits_in_different_steps_do_not_conflict)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    assign_one(team->w[0], 1);
    team_step(team);
    assign_one(team->w[1], 2);
    CHECK_NEAR(read_one(team->w[1]), 2, 0);
}

TEST(edits_on_either_side_of_a_barrier_do_not_conflict)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    assign_one(team->w[0], 1);
    for (int rank = 0; rank < 2; rank++)
        ps_barrier(team->ps[rank], NULL);
    CHECK_OK(ps_wait(team->ps[1]));
    assign_one(team->w[1], 2);
    CHECK_NEAR(read_one(team->w[1]), 2, 0);
}

TEST(an_edit_after_a_step_does_not_reach_back_into_it)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsFuture *tune = NULL;
    send_one(team->w[0], 2);
    ps_step(team->ps[0], NULL);
    CHECK_OK(ps_tune(team->w[0], "sgd(lr=10)", detached(&tune)));
    CHECK(is_held(tune));
    ps_step(team->ps[1], NULL);
    CHECK_OK(finish(tune));
    CHECK_NEAR(read_one(team->w[0]), -1, 0);
    send_one(team->w[0], 2);
    team_step(team);
    CHECK_NEAR(read_one(team->w[0]), -11, 0);
}

TEST(tuning_changes_only_what_it_names_and_other_settings_do_not_conflict)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    const char *settings[] = {"lr=0.5", "lr=0.25, eps=0.125"};
    PsVariable *v = NULL;
    for (int rank = 0; rank < 2; rank++) {
        v = declare_vector(team->ps[rank], "v", 1, "adam(beta1=0.75)");
        ps_tune(v, settings[rank], NULL);
        CHECK_OK(ps_wait(team->ps[rank]));
    }
    const PsInfo *before = ps_info(v);
    CHECK_OK(ps_open(team->ps[1], "v", &v));
    CHECK_CONTAINS(ps_info(v)->optimizer, "adam(lr=0.5, beta1=0.75, beta2=0.999, eps=0.125,");
    CHECK_CONTAINS(before->optimizer, "adam(lr=0.5, beta1=0.75, beta2=0.999, eps=1e-08,");
}
