/* Lanes overtake each other, and yet a client's calls on a variable take effect in their order. */
#include <math.h>

#include "library/team.h"

#define LENGTH (9 * BLOCK + 5)

enum {
    N_LANES = 4,
    N_ROWS = 3000,
    WIDTH = 64, /* so that a call has several batches on a shard */
    N_CALLS = 16,
};

static const char *const transports[] = {"grpc", "tcp", "shm"};

static PsClient *connect_in_lanes(const PsCluster *cluster, int rank, int n_trainers, const char *mode,
                                  const char *transport)
{
    PsOptions options = cluster_options(cluster, rank, n_trainers);
    options.mode = mode;
    options.transports = transport;
    options.lanes = N_LANES;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

/* A variable under SGD, and what it must hold: `level` times a pattern. All numbers are small and whole, so
 * no rounding enters. */
typedef struct {
    PsVariable *variable;
    size_t count;
    int level, rate;
    float *buffers[N_CALLS];
    int levels[N_CALLS]; /* that each buffer must have after the wait */
} PsModel;

static float pattern(int level, size_t position)
{
    return (float)(level * (int)(1 + position % 7));
}

static float *patterned(size_t count, int level)
{
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = pattern(level, i);
    return values;
}

static void check_pattern(const float *values, size_t count, int level)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != pattern(level, i))
            FAIL("element %zu is %g, not %g", i, values[i], pattern(level, i));
    harness_pass();
}

static const int64_t *all_ids(void)
{
    static int64_t ids[N_ROWS];
    for (int i = 0; i < N_ROWS; i++)
        ids[i] = 31 * (int64_t)i;
    return ids;
}

static void call_at_random(PsModel *model, size_t call, GRand *random)
{
    PsVariable *variable = model->variable;
    bool rows = ps_info(variable)->width;
    int number = g_rand_int_range(random, 1, 9);
    float *buffer = model->buffers[call] = patterned(model->count, number);
    model->levels[call] = number;
    char settings[16];
    switch (call == N_CALLS - 1 ? 0 : g_rand_int_range(random, 0, 6)) {
    case 0:
    case 1:
        model->levels[call] = model->level;
        CHECK_OK(rows ? ps_prefetch(variable, all_ids(), N_ROWS, buffer, NULL)
                      : ps_get(variable, buffer, LENGTH, NULL));
        break;
    case 2:
        model->level = number;
        CHECK_OK(rows ? ps_assign_rows(variable, all_ids(), N_ROWS, buffer, NULL)
                      : ps_assign(variable, buffer, LENGTH, NULL));
        break;
    case 3:
        model->rate = number;
        g_snprintf(settings, sizeof settings, "lr=%d", number);
        CHECK_OK(ps_tune(variable, settings, NULL));
        break;
    default:
        model->level -= model->rate * number;
        CHECK_OK(rows ? ps_send_rows(variable, all_ids(), N_ROWS, buffer, NULL)
                      : ps_send(variable, buffer, LENGTH, NULL));
    }
}

TEST(sends_assigns_reads_and_tunes_without_waits_take_effect_in_order)
{
    for (guint32 way = 0; way < G_N_ELEMENTS(transports); way++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, "--threads=4");
        PsClient *client = connect_in_lanes(cluster, 0, 1, "async", transports[way]);
        PsModel models[] = {
            {declare_vector(client, "dense", LENGTH, "sgd(lr=1)"), LENGTH, 0, 1},
            {declare_table(client, "one", WIDTH, "sgd(lr=1)"), (size_t)N_ROWS * WIDTH, 0, 1},
            {declare_table(client, "another", WIDTH, "sgd(lr=1)"), (size_t)N_ROWS * WIDTH, 0, 1},
        };
        g_autoptr(GRand) random = g_rand_new_with_seed(way);
        for (int round = 0; round < 6; round++) {
            for (size_t call = 0; call < N_CALLS; call++)
                for (size_t i = 0; i < G_N_ELEMENTS(models); i++)
                    call_at_random(&models[i], call, random);
            CHECK_OK(ps_wait(client));
            for (size_t call = 0; call < N_CALLS; call++) {
                for (size_t i = 0; i < G_N_ELEMENTS(models); i++) {
                    check_pattern(models[i].buffers[call], models[i].count, models[i].levels[call]);
                    g_free(models[i].buffers[call]);
                }
            }
        }
        leave(client);
    }
}

TEST(each_read_sees_exactly_the_sync_steps_before_it_though_no_trainer_waits)
{
    enum {
        N_TRAINERS = 3,
        N_STEPS = 6
    };
    g_autoptr(PsCluster) cluster = cluster_start(2, "--threads=4");
    PsClient *clients[N_TRAINERS];
    float *gradients[N_TRAINERS], *values[N_TRAINERS][N_STEPS], *rows[N_TRAINERS][N_STEPS];
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        PsClient *client = clients[rank] =
            connect_in_lanes(cluster, rank, N_TRAINERS, "sync", transports[rank % 2]);
        PsVariable *dense = declare_vector(client, "dense", LENGTH, "add");
        PsVariable *table = declare_table(client, "table", WIDTH, "add");
        gradients[rank] = patterned(LENGTH, 1 << rank);
        for (int step = 0; step < N_STEPS; step++) {
            values[rank][step] = patterned(LENGTH, -1);
            rows[rank][step] = patterned((size_t)N_ROWS * WIDTH, -1);
            CHECK_OK(ps_send(dense, gradients[rank], LENGTH, NULL));
            CHECK_OK(ps_send_rows(table, all_ids(), N_ROWS, gradients[rank], NULL));
            CHECK_OK(ps_step(client, NULL));
            CHECK_OK(ps_get(dense, values[rank][step], LENGTH, NULL));
            CHECK_OK(ps_prefetch(table, all_ids(), N_ROWS, rows[rank][step], NULL));
        }
    }
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        CHECK_OK(ps_wait(clients[rank]));
        for (int step = 0; step < N_STEPS; step++) {
            check_pattern(values[rank][step], LENGTH, 7 * (step + 1));
            check_pattern(rows[rank][step], (size_t)N_ROWS * WIDTH, 7 * (step + 1));
            g_free(values[rank][step]);
            g_free(rows[rank][step]);
        }
        g_free(gradients[rank]);
        leave(clients[rank]);
    }
}

TEST(a_refused_block_on_any_lane_skips_the_whole_step_and_the_next_one_counts)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, "--threads=4");
    PsClient *client = connect_in_lanes(cluster, 0, 1, "sync", NULL);
    PsVariable *dense = declare_vector(client, "dense", LENGTH, "add");
    g_autofree float *good = patterned(LENGTH, 1), *values = patterned(LENGTH, -1);
    for (int block = 0; block < 2 * N_LANES; block++) {
        g_autofree float *bad = patterned(LENGTH, 100);
        bad[block * BLOCK + 3] = NAN;
        g_autofree char *words = g_strdup_printf("element %zu is NaN", block * BLOCK + 3);
        CHECK_OK(ps_send(dense, bad, LENGTH, NULL));
        CHECK_OK(ps_step(client, NULL));
        CHECK_OK(ps_send(dense, good, LENGTH, NULL));
        CHECK_OK(ps_step(client, NULL));
        CHECK_OK(ps_get(dense, values, LENGTH, NULL));
        CHECK_FAILS(ps_wait(client), PS_NOT_FINITE, words);
        check_pattern(values, LENGTH, block + 1);
    }
    leave(client);
}

TEST(a_block_refused_on_arrival_is_left_whole_and_refuses_no_later_call)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, "--threads=4");
    PsClient *client = connect_in_lanes(cluster, 0, 1, "async", NULL);
    PsVariable *dense = declare_vector(client, "dense", LENGTH, "add");
    g_autofree float *bad = floats_new(LENGTH, 100), *good = floats_new(LENGTH, 1);
    g_autofree float *values = floats_new(LENGTH, -1);
    bad[BLOCK + 3] = INFINITY;
    PsFuture *refused = NULL;
    CHECK_OK(ps_send(dense, bad, LENGTH, detached(&refused)));
    CHECK_OK(ps_send(dense, good, LENGTH, NULL));
    CHECK_OK(ps_get(dense, values, LENGTH, NULL));
    CHECK_OK(ps_wait(client));
    CHECK_FAILS(finish(refused), PS_NOT_FINITE, "element 65539");
    CHECK_INT(floats_unlike(values + BLOCK, BLOCK, 1), 0);
    for (size_t first = 0; first < LENGTH; first += BLOCK) {
        CHECK(values[first] == 1 || values[first] == 101);
        CHECK_INT(floats_unlike(values + first, MIN(BLOCK, LENGTH - first), values[first]), 0);
    }
    leave(client);
}

/* The first lane carries the steps. What takes another for the first time must not overtake a step that
 * waits. */
TEST(variables_that_bring_further_lanes_into_use_follow_a_step_that_is_under_way)
{
    const int64_t length = 32 * BLOCK, id = 5;
    g_autoptr(PsCluster) cluster = cluster_start(1, "--threads=8");
    PsClient *clients[] = {cluster_connect(cluster, 0, 2), cluster_connect(cluster, 1, 2)};
    PsVariable *small = declare_vector(clients[0], "small", 1, "add"), *tables[6];
    g_autofree float *gradient = patterned(length, 1), *values = patterned(length, -1);
    CHECK_OK(ps_step(clients[0], NULL));
    CHECK_OK(ps_wait(clients[0]));
    CHECK_OK(ps_send(small, gradient, 1, NULL));
    CHECK_OK(ps_step(clients[0], NULL)); /* it is parked, until rank 1 has taken the first */

    PsVariable *large = declare_vector(clients[0], "large", length, "add");
    CHECK_OK(ps_send(large, gradient, length, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++) {
        tables[i] = declare_table(clients[0], (char[]){'t', (char)('0' + i), '\0'}, 1, "add");
        CHECK_OK(ps_send_rows(tables[i], &id, 1, gradient, NULL));
    }
    CHECK_OK(ps_step(clients[0], NULL));
    for (int step = 0; step < 3; step++)
        CHECK_OK(ps_step(clients[1], NULL));
    float few[1 + G_N_ELEMENTS(tables)];
    CHECK_OK(ps_get(small, few, 1, NULL));
    CHECK_OK(ps_get(large, values, length, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        CHECK_OK(ps_prefetch(tables[i], &id, 1, &few[1 + i], NULL));
    for (int rank = 0; rank < 2; rank++) {
        CHECK_OK(ps_complete(clients[rank]));
        CHECK_OK(ps_close(clients[rank]));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(few); i++)
        CHECK_NEAR(few[i], 1, 0);
    for (int64_t i = 0; i < length; i++)
        if (values[i] != gradient[i])
            FAIL("element %" PRId64 " is %g", i, values[i]);
}

TEST(initial_values_travel_over_all_lanes)
{
    const int64_t length = 70 * BLOCK + 3;
    g_autofree float *initial = patterned(length, 3), *values = patterned(length, -1);
    for (int n_lanes = 0; n_lanes <= 32; n_lanes += 16) {
        g_autoptr(PsCluster) cluster = cluster_start(2, "--threads=4");
        PsOptions options = cluster_options(cluster, 0, 1);
        options.lanes = n_lanes;
        PsClient *client = NULL;
        CHECK_OK(ps_connect(&options, &client));
        PsSpec spec = PS_SPEC_INIT;
        spec.values = initial;
        PsVariable *w = NULL;
        CHECK_OK(ps_declare_dense(client, "w", &length, 1, &spec, &w));
        CHECK_OK(ps_get(w, memset(values, 0, length * sizeof(float)), length, NULL));
        CHECK_OK(ps_complete(client));
        CHECK_OK(ps_close(client));
        check_pattern(values, length, 3);
    }
}

TEST(a_number_of_lanes_out_of_range_is_refused)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, 0, 1);
    PsClient *client = NULL;
    options.lanes = 33;
    CHECK_FAILS(ps_connect(&options, &client), PS_INVALID, "PS_LANES");
    options.lanes = -1;
    CHECK_FAILS(ps_connect(&options, &client), PS_INVALID, "PS_LANES");
}
