/* The pure functions that stored data depends on, against the vectors of tests/vectors/make_functions.py. */
#include <math.h>

#include "server/store/initializer.h"
#include "support/vectors.h"

enum {
    N_DRAWS = 200000
};

/* The group's keys are ids, or with a name, blocks. */
static void check_placements(GKeyFile *file, const char *group, const char *name)
{
    size_t n_counts = 0, n_shards = 0;
    g_autofree double *counts = vectors_numbers(file, group, "shards", &n_counts);
    g_auto(GStrv) keys = g_key_file_get_keys(file, group, NULL, NULL);
    CHECK(g_strv_length(keys) > 4);
    for (char **key = keys + 1; *key; key++) {
        g_autofree double *shards = vectors_numbers(file, group, *key, &n_shards);
        int64_t unit = g_ascii_strtoll(*key, NULL, 10);
        for (size_t i = 0; i < n_counts; i++)
            CHECK_INT(name ? placement_of_block(hash_name(name), (uint32_t)unit, (uint32_t)counts[i])
                           : placement_of_row(unit, (uint32_t)counts[i]),
                      (int64_t)shards[i]);
    }
}

TEST(placement_matches_its_vectors)
{
    g_autoptr(GKeyFile) file = vectors_load("functions.ini");
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    check_placements(file, "rows", NULL);
    int n_names = 0;
    for (char **group = groups + 1; g_str_has_prefix(*group, "blocks of "); group++, n_names++)
        check_placements(file, *group, *group + strlen("blocks of "));
    CHECK_INT(n_names, 4);
}

TEST(placement_is_even_and_a_ninth_shard_takes_a_ninth_and_moves_nothing_else)
{
    for (int kind = 0; kind < 3; kind++) {
        int loads[9] = {0}, n_strays = 0;
        for (uint32_t i = 0; i < 90000; i++) {
            int64_t id = (int64_t)i << (kind ? 32 : 0);
            uint32_t before = kind < 2 ? placement_of_row(id, 8) : placement_of_block(hash_name("w"), i, 8);
            uint32_t after = kind < 2 ? placement_of_row(id, 9) : placement_of_block(hash_name("w"), i, 9);
            loads[after]++;
            n_strays += after != before && after != 8;
        }
        CHECK_INT(n_strays, 0);
        for (int shard = 0; shard < 9; shard++)
            CHECK_NEAR(loads[shard], 10000, 400); /* four standard deviations */
    }
}

static PsStatus make(PsInitializer *initializer, const char *name, uint64_t seed, const char *init,
                     PsDtype dtype)
{
    PsDefinition definition = {.seed = seed, .dtype = dtype};
    g_strlcpy(definition.name, name, sizeof definition.name);
    g_strlcpy(definition.init, init, sizeof definition.init);
    PsError error;
    return initializer_init(initializer, &definition, &error);
}

TEST(initial_values_match_their_vectors_bit_for_bit)
{
    g_autoptr(GKeyFile) file = vectors_load("functions.ini");
    for (int number = 0; number < 4; number++) {
        g_autofree char *group = g_strdup_printf("initializer %d", number);
        g_autofree char *name = g_key_file_get_string(file, group, "name", NULL);
        g_autofree char *init = g_key_file_get_string(file, group, "init", NULL);
        uint64_t seed = g_key_file_get_uint64(file, group, "seed", NULL);
        PsInitializer single, wide;
        CHECK_INT(make(&single, name, seed, init, PS_FLOAT32), PS_OK);
        CHECK_INT(make(&wide, name, seed, init, PS_FLOAT64), PS_OK);
        g_auto(GStrv) keys = g_key_file_get_keys(file, group, NULL, NULL);
        CHECK_INT(g_strv_length(keys), 3 + 8);
        for (char **key = keys + 3; *key; key++) {
            size_t count = 0;
            g_autofree double *expected = vectors_numbers(file, group, *key, &count);
            float floats[4];
            double doubles[4];
            initializer_fill(&single, g_ascii_strtoll(*key, NULL, 10), floats, 4);
            initializer_fill(&wide, g_ascii_strtoll(*key, NULL, 10), doubles, 4);
            for (size_t i = 0; i < 4; i++)
                CHECK(doubles[i] == expected[i] && floats[i] == (float)expected[i]);
        }
    }
}

/* Rows of width 4, with ids that follow each other. */
static float *draw(const char *name, uint64_t seed, const char *init)
{
    PsInitializer initializer;
    CHECK_INT(make(&initializer, name, seed, init, PS_FLOAT32), PS_OK);
    float *values = g_new(float, N_DRAWS);
    for (int64_t id = 0; id < N_DRAWS / 4; id++)
        initializer_fill(&initializer, id, values + 4 * id, 4);
    return values;
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

TEST(uniform_and_normal_pass_the_kolmogorov_smirnov_test)
{
    for (int normal = 0; normal < 2; normal++) {
        g_autofree float *values = draw("w", 0, normal ? "normal(mean=3, std=2)" : "uniform(a=-1, b=3)");
        qsort(values, N_DRAWS, sizeof *values, compare_floats);
        double distance = 0;
        for (size_t i = 0; i < N_DRAWS; i++) {
            double share = normal ? erfc((3 - values[i]) / (2 * G_SQRT2)) / 2 : (values[i] + 1) / 4;
            distance = MAX(distance, fabs(share - ((double)i + 0.5) / N_DRAWS));
        }
        CHECK_NEAR(distance, 0, 1.95 / sqrt(N_DRAWS)); /* p = 0.001 */
        if (normal)                                    /* the tails reach past 3.8 standard deviations */
            CHECK(values[0] < 3 - 7.6 && values[N_DRAWS - 1] > 3 + 7.6);
        else
            CHECK(values[0] >= -1 && values[N_DRAWS - 1] <= 3);
    }
}

TEST(columns_rows_seeds_and_names_are_uncorrelated)
{
    g_autofree float *values = draw("w1", 0, "normal");
    g_autofree float *reseeded = draw("w1", 1, "normal"), *renamed = draw("w2", 0, "normal");
    const float *others[] = {values + 1, values + 4, reseeded, renamed};
    for (size_t other = 0; other < G_N_ELEMENTS(others); other++) {
        double sum = 0;
        for (size_t i = 0; i < N_DRAWS - 4; i++)
            sum += values[i] * others[other][i];
        CHECK_NEAR(sum / N_DRAWS, 0, 4 / sqrt(N_DRAWS));
    }
}

TEST(an_initializer_is_refused_if_its_values_do_not_fit_the_dtype)
{
    const struct {
        PsDtype dtype;
        const char *fits, *does_not;
    } cases[] = {
        {PS_BOOL, "constant(val=1)", "constant(val=2)"},
        {PS_UINT8, "constant(val=255)", "constant(val=-1)"},
        {PS_INT8, "constant(val=-128)", "constant(val=128)"},
        {PS_INT32, "zeros", "uniform"},
        {PS_INT64, "constant(val=-9223372036854775808)", "constant(val=0.5)"},
        {PS_FLOAT16, "constant(val=65504)", "constant(val=70000)"},
        {PS_FLOAT16, "uniform(a=-65504, b=65504)", "uniform(b=1e5)"},
        {PS_FLOAT16, "normal(std=9000)", "normal(std=30000)"},
        {PS_BFLOAT16, "constant(val=3.38e38)", "constant(val=3.4e38)"},
        {PS_FLOAT32, "uniform(a=-3.4e38, b=3.4e38)", "normal(mean=-3e38, std=1e37)"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        PsInitializer initializer;
        if (make(&initializer, "v", 0, cases[i].does_not, cases[i].dtype) != PS_INVALID)
            FAIL("%s is taken for %s", cases[i].does_not, dtypes[cases[i].dtype].name);
        CHECK_INT(make(&initializer, "v", 0, cases[i].fits, cases[i].dtype), PS_OK);
    }
}

TEST(a_constant_is_stored_in_its_dtype)
{
    PsInitializer initializer;
    int16_t values[3] = {0};
    CHECK_INT(make(&initializer, "v", 0, "constant(val=-2)", PS_INT16), PS_OK);
    initializer_fill(&initializer, 0, values, 2);
    CHECK(values[0] == -2 && values[1] == -2 && values[2] == 0);
    CHECK_INT(dtype_load_integer(PS_INT16, values), -2);
    CHECK_INT(make(&initializer, "v", 0, "constant(val=1)", PS_FLOAT16), PS_OK);
    initializer_fill(&initializer, 0, values, 2);
    CHECK(values[0] == 0x3c00 && values[1] == 0x3c00 && values[2] == 0);
}

static void check_digest(GKeyFile *file, PsDtype dtype, const char *key, GChecksum *checksum)
{
    g_autofree char *expected = g_key_file_get_string(file, dtypes[dtype].name, key, NULL);
    CHECK_CONTAINS(expected, g_checksum_get_string(checksum));
}

TEST(sixteen_bit_floats_widen_and_round_as_in_pytorch)
{
    g_autoptr(GKeyFile) file = vectors_load("functions.ini");
    for (PsDtype dtype = PS_FLOAT16; dtype <= PS_BFLOAT16; dtype++) {
        g_autoptr(GChecksum) widened = g_checksum_new(G_CHECKSUM_SHA256);
        g_autoptr(GChecksum) narrowed = g_checksum_new(G_CHECKSUM_SHA256);
        for (uint32_t high = 0; high < 0x10000; high++) {
            double wide = dtype_load_float(dtype, &(uint16_t){(uint16_t)high});
            if (!isnan(wide))
                g_checksum_update(widened, (const guchar *)&wide, sizeof wide);
            uint16_t halves[48];
            size_t count = 0;
            for (uint32_t i = 0; i < G_N_ELEMENTS(halves); i++) {
                uint32_t bits = high << 16 | i / 3 << 12 | (i % 3 < 2 ? i % 3 : 0xfff);
                double value = dtype_load_float(PS_FLOAT32, &bits);
                if (!isnan(value))
                    dtype_store_float(dtype, &halves[count++], value);
            }
            g_checksum_update(narrowed, (const guchar *)halves, (gssize)(count * sizeof *halves));
        }
        check_digest(file, dtype, "widened", widened);
        check_digest(file, dtype, "narrowed", narrowed);

        uint16_t half = 0;
        dtype_store_float(dtype, &half, NAN);
        CHECK(isnan(dtype_load_float(dtype, &half)));
        dtype_store_float(dtype, &half, -DBL_MAX);
        CHECK(dtype_load_float(dtype, &half) == -INFINITY);
    }
}
