/* Bad input gets a clear error and harms no stored value, and psd keeps serving. */
#include <float.h>
#include <math.h>

#include "library/team.h"

/* A call that fails at once, which the next wait reports too. */
#define CHECK_REFUSED(client, call, words)               \
    do {                                                 \
        CHECK_FAILS(call, PS_INVALID, words);            \
        CHECK_FAILS(ps_wait(client), PS_INVALID, words); \
    } while (0)

TEST(an_unknown_variable_or_job_is_named_and_not_created)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsVariable *variable = NULL;
    CHECK_FAILS(ps_open(team->ps[0], "wieghts", &variable), PS_NOT_FOUND, "'wieghts'");
    CHECK(!variable);
    CHECK_INT(ps_info(declare_vector(team->ps[0], "wieghts", 3, NULL))->n_elements, 3);

    PsOptions options = cluster_options(team->cluster, -1, 0);
    options.job = "typo";
    PsClient *observer = NULL;
    PsInfo **list = NULL;
    CHECK_OK(ps_connect(&options, &observer));
    CHECK_FAILS(ps_open(observer, "w", &variable), PS_NOT_FOUND, "job 'typo'");
    CHECK_FAILS(ps_list(observer, &list), PS_NOT_FOUND, "job 'typo'");
    leave(observer);
}

TEST(a_wrong_length_kind_or_buffer_is_refused_at_once)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    PsClient *ps = team->ps[0];
    PsVariable *w = team->w[0], *table = declare_table(ps, "table", 1, "add");
    PsVariable *plain = declare_vector(ps, "plain", 1, NULL);
    float two[2] = {1, 2};
    CHECK_REFUSED(ps, ps_send(w, two, 2, NULL), "send 'w': it has 1 elements, not 2");
    CHECK_REFUSED(ps, ps_assign(w, two, 0, NULL), "assign 'w'");
    CHECK_REFUSED(ps, ps_get(w, two, 2, NULL), "get 'w'");
    CHECK_REFUSED(ps, ps_get(w, NULL, 1, NULL), "NULL");
    CHECK_REFUSED(ps, ps_prefetch(table, NULL, 1, two, NULL), "NULL");
    CHECK_REFUSED(ps, ps_get(table, two, 1, NULL), "it is a table");
    CHECK_REFUSED(ps, send_row(w, 0, 1), "it is a dense variable");
    CHECK_REFUSED(ps, send_one(plain, 1), "no optimizer");
    CHECK_REFUSED(ps, ps_tune(w, NULL, NULL), "tune 'w'");
    CHECK(two[0] == 1 && two[1] == 2 && read_one(w) == 0 && read_one(plain) == 0);
}

TEST(bad_call_options_are_refused_at_once)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsClient *ps = team->ps[0];
    const PsCallOptions good = PS_CALL_OPTIONS_INIT;
    PsCallOptions options = {0};
    CHECK_REFUSED(ps, ps_step(ps, &options), "_INIT");
    const double numbers[] = {-2, NAN};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        options = good;
        options.weight = numbers[i];
        CHECK_REFUSED(ps, ps_step(ps, &options), "weight");
        options = good;
        options.timeout = numbers[i];
        CHECK_REFUSED(ps, ps_step(ps, &options), "timeout");
    }
    options = good;
    options.detached = true;
    CHECK_REFUSED(ps, ps_step(ps, &options), "needs a future");
    CHECK_INT(ps_steps(ps), 0);
}

TEST(null_handles_are_errors)
{
    PsVariable *variable = NULL;
    PsStats stats = PS_STATS_INIT;
    CHECK_FAILS(ps_get(NULL, NULL, 0, NULL), PS_INVALID, "NULL");
    CHECK_FAILS(ps_step(NULL, NULL), PS_INVALID, "NULL");
    CHECK_FAILS(ps_wait(NULL), PS_INVALID, "NULL");
    CHECK_FAILS(ps_complete(NULL), PS_INVALID, "NULL");
    CHECK_FAILS(ps_open(NULL, "w", &variable), PS_INVALID, "NULL");
    CHECK_FAILS(ps_stats(NULL, &stats), PS_INVALID, "NULL");
    CHECK_FAILS(ps_future_wait(NULL, 0), PS_INVALID, "NULL");
    CHECK_OK(ps_close(NULL));
    ps_future_free(NULL);
}

TEST(a_bad_optimizer_or_initializer_is_named_and_creates_nothing)
{
    const struct {
        const char *init, *optimizer, *words;
    } cases[] = {
        {NULL, "adamm", "unknown optimizer 'adamm'; there are sgd"},
        {NULL, "adam(rate=1)", "no setting 'rate'; it has lr"},
        {NULL, "adam(lr=fast)", "'fast'"},
        {NULL, "adam(lr=nan)", "'nan'"},
        {NULL, "adam(lr=-1)", "0 or more"},
        {NULL, "adam(beta1=1)", "beta1"},
        {NULL, "adam(lr=1, lr=2)", "twice"},
        {NULL, "adam(lr=1", "')'"},
        {NULL, "adam(0.1)", "key=value"},
        {NULL, "sgd(nesterov=true)", "momentum"},
        {NULL, "ftrl(lr=0)", "above 0"},
        {NULL, "\xff", "UTF-8"},
        {"xavier", NULL, "unknown initializer 'xavier'"},
        {"uniform(a=2, b=1)", NULL, "above b"},
        {"normal(std=1e38)", NULL, "float32"},
    };
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    PsVariable *variable = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        PsSpec spec = PS_SPEC_INIT;
        spec.init = cases[i].init;
        spec.optimizer = cases[i].optimizer;
        CHECK_FAILS(ps_declare_dense(team->ps[0], "v", NULL, 0, &spec, &variable), PS_INVALID,
                    cases[i].words);
        CHECK_CONTAINS(ps_error_message(), "'v'");
        CHECK_FAILS(ps_open(team->ps[0], "v", &variable), PS_NOT_FOUND, "'v'");
    }
    CHECK_NEAR(read_one(declare_vector(team->ps[0], "v", 1, " adam ( lr = 1 , ) ")), 0, 0);
}

TEST(a_refused_tune_changes_no_setting)
{
    const struct {
        const char *settings;
        PsStatus status;
        const char *words;
    } cases[] = {
        {"lr=5, speed=1", PS_INVALID, "'speed'"},
        {"lr=5, momentum=0.9", PS_INVALID, "momentum_buffer"},
        {"adam(lr=5)", PS_CONFLICT, "cannot become adam"},
        {"lr=5\xff", PS_INVALID, "UTF-8"},
    };
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        ps_tune(team->w[0], cases[i].settings, NULL);
        CHECK_FAILS(ps_wait(team->ps[0]), cases[i].status, cases[i].words);
    }
    ps_tune(declare_vector(team->ps[0], "plain", 1, NULL), "lr=1", NULL);
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "no optimizer");
    send_one(team->w[0], 2);
    team_step(team);
    CHECK_NEAR(read_one(team->w[0]), -2, 0);
}

TEST(nan_and_infinity_are_refused_with_the_variable_the_server_and_the_place)
{
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsClient *ps = team->ps[0];
    PsVariable *v = declare_vector(ps, "v", 2, "adam"), *table = declare_table(ps, "table", 1, "adam");
    const float faults[] = {NAN, INFINITY, -INFINITY};
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        float values[] = {1, faults[i]};
        ps_send(v, values, 2, NULL);
        CHECK_FAILS(ps_wait(ps), PS_NOT_FINITE, "element 1");
        CHECK_CONTAINS(ps_error_message(), "'v'");
        CHECK_CONTAINS(ps_error_message(), team->cluster->addresses[0]);
        ps_assign(v, values, 2, NULL);
        CHECK_FAILS(ps_wait(ps), PS_NOT_FINITE, "element 1");
        ps_send_rows(table, (int64_t[]){3, -4}, 2, values, NULL);
        CHECK_FAILS(ps_wait(ps), PS_NOT_FINITE, "id -4");
        ps_assign_rows(table, (int64_t[]){3, -4}, 2, values, NULL);
        CHECK_FAILS(ps_wait(ps), PS_NOT_FINITE, "id -4");
        read_all(v, values);
        CHECK(values[0] == 0 && values[1] == 0 && read_row(table, 3) == 0 && read_row(table, -4) == 0);
    }
}

TEST(a_refused_gradient_skips_that_trainers_whole_step_on_all_shards)
{
    enum {
        LENGTH = 12 * BLOCK
    };
    g_autoptr(PsTeam) team = team_start(3, 2, NULL);
    PsVariable *v[2] = {declare_vector(team->ps[0], "v", LENGTH, "sgd(lr=1)"),
                        declare_vector(team->ps[1], "v", LENGTH, "sgd(lr=1)")};
    g_autofree float *bad = floats_new(LENGTH, 100), *good = floats_new(LENGTH, 1);
    g_autofree float *values = floats_new(LENGTH, 0);
    bad[LENGTH - 1] = NAN;
    /* Refused by one shard, and then by the library. */
    for (int step = 1; step <= 2; step++) {
        send_one(team->w[0], 100);
        ps_send(v[0], bad, step == 1 ? LENGTH : 5, NULL);
        ps_step(team->ps[0], NULL);
        CHECK_FAILS(ps_wait(team->ps[0]), step == 1 ? PS_NOT_FINITE : PS_INVALID, "'v'");
        send_one(team->w[1], 1);
        ps_send(v[1], good, LENGTH, NULL);
        ps_step(team->ps[1], NULL);
        read_all(v[0], values);
        CHECK_INT(floats_unlike(values, LENGTH, (float)-step), 0);
        CHECK_NEAR(read_one(team->w[0]), -step, 0);
    }
    ps_send(v[0], good, LENGTH, NULL);
    team_step(team);
    read_all(v[0], values);
    CHECK_INT(floats_unlike(values, LENGTH, -2.5f), 0);
}

TEST(of_several_queued_steps_only_the_one_with_the_bad_gradient_is_skipped)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    PsVariable *table = declare_table(team->ps[0], "table", 1, "add");
    const float fault = NAN;
    for (int step = 0; step < 5; step++) {
        send_one(team->w[0], 1 << step);
        if (step == 2)
            ps_send_rows(table, &(int64_t){0}, 1, &fault, NULL);
        for (int64_t id = 1; id < 10; id++)
            send_row(table, id, 1 << step);
        ps_step(team->ps[0], NULL);
    }
    CHECK_FAILS(ps_wait(team->ps[0]), PS_NOT_FINITE, "'table'");
    CHECK_NEAR(read_one(team->w[0]), -(1 + 2 + 8 + 16), 0);
    for (int64_t id = 1; id < 10; id++)
        CHECK_NEAR(read_row(table, id), 1 + 2 + 8 + 16, 0);
}

TEST(an_update_that_overflows_reaches_neither_the_weight_nor_its_state)
{
    for (int sync = 0; sync < 2; sync++) {
        g_autoptr(PsTeam) team = team_start(1, 1, sync ? "sync" : "async");
        PsClient *ps = team->ps[0];
        PsVariable *v = declare_vector(ps, "v", 2, "adagrad(lr=1)");
        float values[] = {FLT_MAX, 2}; /* the first one's square is infinite */
        ps_send(v, values, 2, NULL);
        ps_step(ps, NULL);
        CHECK_FAILS(ps_wait(ps), sync ? PS_OK : PS_NOT_FINITE, sync ? "" : "overflowed");
        read_all(v, values);
        CHECK(values[0] == 0 && values[1] == -1);
        const float ordinary[] = {3, 0};
        ps_send(v, ordinary, 2, NULL);
        team_step(team);
        read_all(v, values);
        CHECK(values[0] == -1 && values[1] == -1);
    }
}

TEST(finite_gradients_whose_sum_overflows_leave_the_weight_alone)
{
    g_autoptr(PsTeam) team = team_start(1, 2, NULL);
    const float huge = FLT_MAX;
    PsVariable *dense = NULL, *table = NULL;
    for (int rank = 0; rank < 2; rank++) {
        ps_send(dense = declare_vector(team->ps[rank], "dense", 1, "add"), &huge, 1, NULL);
        ps_send_rows(table = declare_table(team->ps[rank], "table", 1, "add"), &(int64_t){1}, 1, &huge, NULL);
    }
    team_step(team);
    CHECK(read_one(dense) == 0 && read_row(table, 1) == 0);
}

TEST(a_variable_beyond_the_memory_budget_is_refused_and_costs_nothing)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, "--memory=32M");
    PsClient *ps = cluster_connect(cluster, 0, 1);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adam";
    PsVariable *variable = NULL;
    /* In the second, the values and their state fit, but this trainer's gradient does not. */
    const int64_t lengths[] = {INT64_C(1) << 36, 72 * BLOCK};
    for (size_t i = 0; i < G_N_ELEMENTS(lengths); i++) {
        CHECK_FAILS(ps_declare_dense(ps, "v", &lengths[i], 1, &spec, &variable), PS_EXHAUSTED, "--memory");
        CHECK_FAILS(ps_open(ps, "v", &variable), PS_NOT_FOUND, "'v'");
    }
    CHECK_INT(ps_info(declare_vector(ps, "other", 32 * BLOCK, "adam"))->bytes,
              32 * BLOCK * 3 * sizeof(float));
    leave(ps);
}

TEST(a_full_table_refuses_new_rows_and_goes_on_training_its_old_ones)
{
    enum {
        BATCH = 64,
        WIDTH = 1024
    };
    g_autoptr(PsCluster) cluster = cluster_start(1, "--memory=16M");
    PsClient *ps = cluster_connect(cluster, 0, 1);
    PsVariable *table = declare_table(ps, "table", WIDTH, "add");
    g_autofree float *rows = floats_new((size_t)BATCH * WIDTH, 1);
    int64_t ids[BATCH], n_rows = 0;
    PsStatus status = PS_OK;
    for (; status == PS_OK && n_rows < 10000; n_rows += BATCH) {
        for (int i = 0; i < BATCH; i++)
            ids[i] = n_rows + i;
        ps_send_rows(table, ids, BATCH, rows, NULL);
        ps_step(ps, NULL);
        status = ps_wait(ps);
    }
    CHECK_FAILS(status, PS_EXHAUSTED, "--memory");
    CHECK(n_rows > 2000 && n_rows <= 4096 + BATCH); /* 16 MiB are 4,096 rows */

    ps_send_rows(table, &(int64_t){0}, 1, rows, NULL);
    ps_step(ps, NULL);
    ps_prefetch(table, (int64_t[]){0, ids[0]}, 2, rows, NULL);
    CHECK_OK(ps_wait(ps));
    CHECK(floats_unlike(rows, WIDTH, 2) == 0 && floats_unlike(rows + WIDTH, WIDTH, 0) == 0);
    leave(ps);
}

TEST(a_step_whose_new_rows_fit_the_budget_batch_by_batch_but_not_together_is_skipped)
{
    enum {
        N_ROWS = 2000, /* 8 MB of gradients, but 24 MB with Adam's states */
        WIDTH = 1024
    };
    g_autoptr(PsCluster) cluster = cluster_start(1, "--memory=16M");
    PsClient *ps = cluster_connect(cluster, 0, 1);
    PsVariable *table = declare_table(ps, "table", WIDTH, "adam");
    g_autofree float *rows = floats_new((size_t)N_ROWS * WIDTH, 1);
    int64_t ids[N_ROWS];
    for (int i = 0; i < N_ROWS; i++)
        ids[i] = i;
    ps_send_rows(table, ids, N_ROWS, rows, NULL);
    ps_step(ps, NULL);
    CHECK_FAILS(ps_wait(ps), PS_EXHAUSTED, "new rows");

    ps_send_rows(table, ids, 100, rows, NULL);
    ps_step(ps, NULL);
    ps_prefetch(table, ids, 1, rows, NULL);
    CHECK_OK(ps_wait(ps));
    CHECK_OK(ps_open(ps, "table", &table));
    CHECK_INT(ps_info(table)->rows, 100);
    leave(ps);
}
