/* Pooled lookups, against torch.nn.EmbeddingBag. */
#include <math.h>

#include "support/vectors.h"
#include "tables/rows.h"

enum {
    N_ROWS = 12,
    WIDTH = 3,
    ROOM = 64
};

static size_t load_floats(GKeyFile *file, const char *group, const char *key, float out[ROOM])
{
    size_t count = 0;
    g_autofree double *numbers = vectors_numbers(file, group, key, &count);
    g_assert(count <= ROOM);
    for (size_t i = 0; i < count; i++)
        out[i] = (float)numbers[i];
    return count;
}

static size_t load_integers(GKeyFile *file, const char *group, const char *key, int64_t out[ROOM])
{
    float numbers[ROOM];
    size_t count = load_floats(file, group, key, numbers);
    for (size_t i = 0; i < count; i++)
        out[i] = (int64_t)numbers[i];
    return count;
}

static void compare(GKeyFile *file, const char *group, const char *key, const float *actual)
{
    float expected[ROOM];
    for (size_t i = 0, count = load_floats(file, group, key, expected); i < count; i++)
        CHECK_NEAR(actual[i], expected[i], expected[i] == 0 ? 0 : 2e-6);
}

TEST(pooled_rows_and_their_gradients_are_those_of_pytorch)
{
    g_autoptr(PsTeam) team = team_start(3, 1, NULL);
    g_autoptr(GKeyFile) file = vectors_load("bags.ini");
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    CHECK_INT(g_strv_length(groups), 8);
    g_autofree int64_t *all = range(0, N_ROWS);
    for (char **group = groups; *group; group++) {
        int64_t ids[ROOM], offsets[ROOM];
        float rows[ROOM], weights[ROOM], upstream[ROOM];
        g_autofree float *pooled = floats_new(ROOM, NAN);
        PsBags bags = {sizeof bags, ids, load_integers(file, *group, "ids", ids), offsets,
                       load_integers(file, *group, "offsets", offsets)};
        bags.pooling = strstr(*group, "mean") ? PS_POOL_MEAN : PS_POOL_SUM;
        if (strstr(*group, "weighted"))
            bags.weights = load_floats(file, *group, "weights", weights) ? weights : NULL;
        load_floats(file, *group, "rows", rows);
        load_floats(file, *group, "upstream", upstream);

        PsVariable *table = TABLE(team->ps[0], "t", WIDTH, .optimizer = "add");
        CHECK_OK(ps_assign_rows(table, all, N_ROWS, rows, NULL));
        CHECK_OK(ps_prefetch_bags(table, &bags, pooled, NULL));
        CHECK_OK(ps_delete_rows(table, all, N_ROWS, NULL));
        CHECK_OK(ps_send_bags(table, &bags, upstream, NULL));
        team_step(team);
        compare(file, *group, "pooled", pooled);
        g_autofree float *gradient = read_range(table, 0, N_ROWS);
        compare(file, *group, "gradient", gradient);
    }
}

TEST(bags_without_ids_or_without_weight_give_zeros)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    PsVariable *table = TABLE(team->ps[0], "t", 2, .init = "constant(val=1)", .optimizer = "add");
    const PsBags cases[] = {
        {sizeof(PsBags), NULL, 0, (int64_t[]){0, 0}, 2, NULL, PS_POOL_MEAN},
        {sizeof(PsBags), (int64_t[]){1, 2}, 2, (int64_t[]){0, 2}, 2, (float[]){1, -1}, PS_POOL_MEAN},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        float pooled[] = {NAN, NAN, NAN, NAN};
        CHECK_OK(ps_prefetch_bags(table, &cases[i], pooled, NULL));
        CHECK_OK(ps_wait(team->ps[0]));
        CHECK_INT(floats_unlike(pooled, 4, 0), 0);
        CHECK_OK(ps_send_bags(table, &cases[i], pooled, NULL));
        CHECK_OK(ps_wait(team->ps[0]));
    }
    CHECK_OK(ps_prefetch_bags(table, &(PsBags)PS_BAGS_INIT, NULL, NULL));
}

TEST(large_bags_mark_their_ids_and_may_pool_zeros_for_the_absent_on_either_wire)
{
    enum {
        COUNT = 40000
    };
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    g_autofree int64_t *ids = range(0, COUNT);
    g_autofree bool *found = g_new0(bool, COUNT);
    PsBags bags = {sizeof bags, ids, COUNT, (int64_t[]){0, 10000}, 2};
    for (int narrow = 0; narrow < 2; narrow++) {
        PsVariable *table = TABLE(team->ps[0], narrow ? "narrow" : "wide", 2, .init = "constant(val=7)",
                                  .optimizer = "add", .wire = narrow ? PS_BFLOAT16 : PS_FLOAT32);
        assign_range(table, 5000, 25000, 1);
        PsCallOptions options = PS_CALL_OPTIONS_INIT;
        options.found = found;
        options.zeros = true;
        float pooled[4], gradients[] = {1, 2, 3, 4};
        CHECK_OK(ps_prefetch_bags(table, &bags, pooled, &options));
        CHECK_OK(ps_send_bags(table, &bags, gradients, NULL));
        CHECK_OK(ps_wait(team->ps[0]));
        CHECK_INT(floats_unlike(pooled, 2, 5000) + floats_unlike(pooled + 2, 2, 20000), 0);
        g_autofree float *rows = read_range(table, 0, COUNT);
        size_t n_wrong = 0;
        for (size_t i = 0; i < (size_t)2 * COUNT; i++) {
            bool there = i / 2 >= 5000 && i / 2 < 30000;
            n_wrong += found[i / 2] != there ||
                       rows[i] != (there ? 1.0f : 7.0f) + gradients[(i / 2 < 10000 ? 0 : 2) + i % 2];
        }
        CHECK_INT(n_wrong, 0);
    }
}

TEST(bags_that_make_no_sense_are_refused)
{
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsVariable *table = TABLE(team->ps[0], "t", 1, .optimizer = "add");
    const int64_t ids[] = {1, 2, 3};
    const struct {
        PsBags bags;
        PsStatus status;
        const char *words;
    } cases[] = {
        {{sizeof(PsBags), ids, 3, (int64_t[]){1, 2}, 2}, PS_INVALID, "the first is 0"},
        {{sizeof(PsBags), ids, 3, NULL, 2}, PS_INVALID, "an offset for each bag"},
        {{sizeof(PsBags), ids, 3, NULL, 0}, PS_INVALID, "an offset for each bag"},
        {{sizeof(PsBags), ids, 3, (int64_t[]){0, 2, 1}, 3}, PS_INVALID, "offset 2 is 1"},
        {{sizeof(PsBags), ids, 3, (int64_t[]){0, 4}, 2}, PS_INVALID, "offset 1 is 4"},
        {{sizeof(PsBags), ids, 3, (int64_t[]){0, -1}, 2}, PS_INVALID, "offset 1 is -1"},
        {{sizeof(PsBags), NULL, 3, (int64_t[]){0}, 1}, PS_INVALID, "NULL"},
        {{sizeof(PsBags), ids, 3, (int64_t[]){0}, 1, (float[]){1, NAN, 1}}, PS_NOT_FINITE, "weight 1"},
        {{0}, PS_INVALID, "PsBags"},
    };
    float values[3] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        CHECK_FAILS(ps_prefetch_bags(table, &cases[i].bags, values, NULL), cases[i].status, cases[i].words);
        CHECK_FAILS(ps_send_bags(table, &cases[i].bags, values, NULL), cases[i].status, cases[i].words);
    }
    CHECK_FAILS(ps_prefetch_bags(table, NULL, values, NULL), PS_INVALID, "NULL");
    CHECK_FAILS(ps_wait(team->ps[0]), PS_INVALID, "");
    CHECK_INT(info_of(team->ps[0], "t")->rows, 0);
}
