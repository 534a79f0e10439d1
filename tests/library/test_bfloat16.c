/* Gradients and reads that travel as bfloat16. */
#include <math.h>

#include "library/team.h"

/* Worked out by hand: bfloat16 has 7 bits after the point, and its least number is 2^-133. */
static const struct {
    float exact, rounded;
} cases[] = {
    {0x1.02p0f, 0x1.02p0f},     /* it fits */
    {0x1.01p0f, 0x1.00p0f},     /* a tie, with the even one below */
    {0x1.03p0f, 0x1.04p0f},     /* and above */
    {-0x1.03p0f, -0x1.04p0f},   /* the sign plays no part */
    {0x1.010002p0f, 0x1.02p0f}, /* just past a tie */
    {0x1.02fffep0f, 0x1.02p0f}, /* just short of one */
    {0x1.ffp0f, 2},             /* into the next exponent */
    {0x1.fefffep127f, 0x1.fep127f},
    {0x1p-133f, 0x1p-133f},
    {0x1p-134f, 0},
    {0x3p-134f, 0x1p-132f},
};

#define N_CASES G_N_ELEMENTS(cases)
#define LENGTH (N_CASES * 6001) /* more than a block, and odd */

typedef struct {
    PsCluster *cluster;
    PsClient *client, *witness;
    PsVariable *narrow, *plain; /* one variable, as each of them has it */
} PsScene;

static PsVariable *declare_narrow(PsClient *client, const char *name, size_t width, const char *optimizer)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = optimizer;
    spec.wire = PS_BFLOAT16;
    PsVariable *variable = NULL;
    CHECK_OK(width ? ps_declare_table(client, name, width, &spec, &variable)
                   : ps_declare_dense(client, name, &(int64_t){LENGTH}, 1, &spec, &variable));
    return variable;
}

/* A dense variable of LENGTH elements, or a table. */
static PsScene scene_start(size_t width, const char *optimizer)
{
    PsScene scene = {cluster_start(2, NULL)};
    scene.client = cluster_connect(scene.cluster, 0, 1);
    scene.witness = cluster_connect(scene.cluster, 0, 0);
    scene.narrow = declare_narrow(scene.client, "v", width, optimizer);
    CHECK_OK(ps_open(scene.witness, "v", &scene.plain));
    return scene;
}

static void scene_clear(PsScene *scene)
{
    leave(scene->client);
    leave(scene->witness);
    cluster_stop(scene->cluster);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(PsScene, scene_clear)

static const int64_t *all_ids(void)
{
    static int64_t ids[LENGTH / N_CASES];
    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        ids[i] = (int64_t)i;
    return ids;
}

static void write_cases(const PsScene *scene, bool assigns)
{
    g_autofree float *values = g_new(float, LENGTH);
    for (size_t i = 0; i < LENGTH; i++)
        values[i] = cases[i % N_CASES].exact;
    if (ps_info(scene->narrow)->width)
        (assigns ? ps_assign_rows : ps_send_rows)(scene->narrow, all_ids(), LENGTH / N_CASES, values, NULL);
    else if (assigns)
        ps_assign(scene->narrow, values, LENGTH, NULL);
    else
        ps_send(scene->narrow, values, LENGTH, NULL);
    ps_step(scene->client, NULL);
    CHECK_OK(ps_wait(scene->client));
}

static void check_cases(PsClient *client, PsVariable *variable, bool rounded)
{
    g_autofree float *values = floats_new(LENGTH, -1);
    CHECK_OK(ps_info(variable)->width ? ps_prefetch(variable, all_ids(), LENGTH / N_CASES, values, NULL)
                                      : ps_get(variable, values, LENGTH, NULL));
    CHECK_OK(ps_wait(client));
    for (size_t i = 0; i < LENGTH; i++)
        if (values[i] != (rounded ? cases[i % N_CASES].rounded : cases[i % N_CASES].exact))
            FAIL("element %zu, which was %a, is %a", i, cases[i % N_CASES].exact, values[i]);
}

TEST(gradients_are_rounded_to_nearest_even)
{
    for (size_t width = 0; width <= N_CASES; width += N_CASES) {
        g_auto(PsScene) scene = scene_start(width, "add");
        write_cases(&scene, false);
        check_cases(scene.client, scene.narrow, true);
        check_cases(scene.witness, scene.plain, true);
    }
}

TEST(assignments_are_exact_and_only_this_clients_reads_are_rounded)
{
    for (size_t width = 0; width <= N_CASES; width += N_CASES) {
        g_auto(PsScene) scene = scene_start(width, "add");
        write_cases(&scene, true);
        check_cases(scene.client, scene.narrow, true);
        check_cases(scene.witness, scene.plain, false);
    }
}

TEST(the_server_adds_up_in_float32_what_bfloat16_would_lose)
{
    g_auto(PsScene) scene = scene_start(1, "add");
    CHECK_OK(ps_assign_rows(scene.narrow, &(int64_t){5}, 1, &(float){1024}, NULL));
    CHECK_OK(ps_wait(scene.client));
    for (int step = 1; step <= 5; step++) {
        CHECK_OK(send_row(scene.narrow, 5, 1));
        CHECK_OK(ps_step(scene.client, NULL));
        CHECK_NEAR(read_row(scene.narrow, 5), step <= 4 ? 1024 : 1032, 0);
        CHECK_NEAR(read_row(scene.plain, 5), 1024 + step, 0);
    }
}

TEST(a_repeated_ids_gradients_are_summed_before_rounding_and_its_row_is_read_into_each_place)
{
    g_auto(PsScene) scene = scene_start(1, "add");
    const int64_t ids[] = {7, 8, 7, 7};
    const float gradients[] = {257, 3, 1, -256};
    float rows[4] = {0};
    ps_send_rows(scene.narrow, ids, 4, gradients, NULL);
    ps_step(scene.client, NULL);
    ps_prefetch(scene.narrow, ids, 4, rows, NULL);
    CHECK_OK(ps_wait(scene.client));
    for (size_t i = 0; i < 4; i++)
        CHECK_NEAR(rows[i], i == 1 ? 3 : 2, 0);
}

/* A NaN whose upper half alone would be an infinity. */
static float faint_nan(void)
{
    float value = 0;
    memcpy(&value, &(uint32_t){0x7f800001}, sizeof value);
    return value;
}

TEST(a_gradient_that_is_not_finite_or_rounds_to_infinity_is_refused)
{
    const float faults[] = {NAN, faint_nan(), INFINITY, -INFINITY, 0x1.ffp127f, -FLT_MAX};
    g_auto(PsScene) scene = scene_start(0, "add");
    PsVariable *table = declare_narrow(scene.client, "table", 1, "add");
    g_autofree float *gradient = floats_new(LENGTH, 1), *values = floats_new(LENGTH, -1);
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++) {
        gradient[BLOCK + 1] = faults[i];
        ps_send(scene.narrow, gradient, LENGTH, NULL);
        CHECK_FAILS(ps_wait(scene.client), PS_NOT_FINITE, "element 65537");
        ps_send_rows(table, &(int64_t){9}, 1, &faults[i], NULL);
        ps_step(scene.client, NULL);
        CHECK_FAILS(ps_wait(scene.client), PS_NOT_FINITE, "id 9");
    }
    read_all(scene.narrow, values);
    CHECK_INT(floats_unlike(values, LENGTH, 0), 0);
    CHECK_NEAR(read_row(table, 9), 0, 0);
}

TEST(a_read_of_plain_storage_keeps_nan_infinity_and_the_sign_of_zero)
{
    g_auto(PsScene) scene = scene_start(0, NULL);
    g_autofree float *values = floats_new(LENGTH, 0);
    memcpy(values, (float[]){faint_nan(), -INFINITY, FLT_MAX, -0x1p-140f}, 4 * sizeof(float));
    ps_assign(scene.narrow, values, LENGTH, NULL);
    CHECK_OK(ps_wait(scene.client));
    read_all(scene.narrow, values);
    CHECK(isnan(values[0]));
    CHECK(values[1] == -INFINITY && values[2] == INFINITY);
    CHECK(values[3] == 0 && signbit(values[3]));
}

static double bytes_moved(PsClient *client)
{
    uint64_t n_bytes = 0;
    for (int shard = 0; shard < ps_shards(client); shard++) {
        PsShardStats stats = PS_SHARD_STATS_INIT;
        CHECK_OK(ps_shard_stats(client, shard, &stats));
        n_bytes += stats.bytes_sent + stats.bytes_received;
    }
    return (double)n_bytes;
}

TEST(it_halves_the_bytes_of_the_variables_that_ask_for_it_and_of_no_other)
{
    g_auto(PsScene) scene = scene_start(0, "add");
    PsVariable *variables[] = {scene.narrow, declare_vector(scene.client, "other", LENGTH, "add")};
    for (int wide = 0; wide < 2; wide++) {
        double before = bytes_moved(scene.client);
        scene.narrow = variables[wide];
        write_cases(&scene, false);
        check_cases(scene.client, variables[wide], !wide);
        CHECK_NEAR((bytes_moved(scene.client) - before) / (2 * LENGTH), wide ? 4 : 2, 0.05);
    }
}

TEST(no_other_dtype_travels_and_no_other_variable_does)
{
    g_auto(PsScene) scene = scene_start(0, NULL);
    const PsDtype pairs[][2] = {{PS_FLOAT32, PS_FLOAT16},   {PS_FLOAT32, (PsDtype)99},
                                {PS_FLOAT32, (PsDtype)-1},  {PS_FLOAT64, PS_BFLOAT16},
                                {PS_BFLOAT16, PS_BFLOAT16}, {PS_INT32, PS_BFLOAT16}};
    PsVariable *variable = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(pairs); i++) {
        PsSpec spec = PS_SPEC_INIT;
        spec.dtype = pairs[i][0];
        spec.wire = pairs[i][1];
        CHECK_FAILS(ps_declare_dense(scene.client, "bad", &(int64_t){1}, 1, &spec, &variable), PS_INVALID,
                    "bfloat16");
    }
    CHECK_FAILS(ps_open(scene.client, "bad", &variable), PS_NOT_FOUND, "bad");
}
