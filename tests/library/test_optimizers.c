/* Optimizers in a real psd, against the vectors of tests/vectors/make_optimizers.py. */
#include <math.h>

#include "library/team.h"
#include "support/vectors.h"

enum {
    N_STEPS = 20,
    N_ROWS = 3,
    WIDTH = 4,
    N_VALUES = N_ROWS * WIDTH,
    LENGTH = BLOCK + 37, /* the dense variable repeats the values over two blocks */
};

static const int64_t ids[N_ROWS] = {5, -3, INT64_C(1) << 40};

/* Repeats the N_VALUES numbers under a key until there are `count`. */
static float *inputs(GKeyFile *file, const char *key, size_t count)
{
    size_t n_numbers = 0;
    g_autofree double *numbers = vectors_numbers(file, "inputs", key, &n_numbers);
    float *values = g_new(float, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)numbers[i % n_numbers];
    return values;
}

static void compare(GKeyFile *file, const char *optimizer, const char *key, const float *values, size_t count)
{
    size_t n_expected = 0;
    g_autofree double *expected = vectors_numbers(file, optimizer, key, &n_expected);
    CHECK_INT(n_expected, N_VALUES);
    for (size_t i = 0; i < count; i++)
        if (!(fabs(values[i] - expected[i % N_VALUES]) <= 1e-5 * fabs(expected[i % N_VALUES])))
            FAIL("%s, %s: element %zu is %.9g, not %.9g", optimizer, key, i, values[i],
                 expected[i % N_VALUES]);
}

static void take_step(PsClient *ps, PsVariable *dense, PsVariable *table, GKeyFile *file, int step)
{
    g_autofree char *gradient_key = g_strdup_printf("gradient%d", step);
    g_autofree char *sent_key = g_strdup_printf("sent%d", step);
    g_autofree float *gradient = inputs(file, gradient_key, LENGTH), *sent = inputs(file, sent_key, N_ROWS);
    ps_send(dense, gradient, LENGTH, NULL);
    for (size_t row = 0; row < N_ROWS; row++)
        if (sent[row] != 0)
            ps_send_rows(table, &ids[row], 1, gradient + row * WIDTH, NULL);
    ps_step(ps, NULL);
    CHECK_OK(ps_wait(ps));
}

static void check_case(PsClient *ps, GKeyFile *file, const char *optimizer)
{
    g_autofree char *table_name = g_strconcat("rows of ", optimizer, NULL);
    PsVariable *dense = declare_vector(ps, optimizer, LENGTH, optimizer);
    PsVariable *table = declare_table(ps, table_name, WIDTH, optimizer);
    g_autofree float *values = inputs(file, "start", LENGTH);
    ps_assign(dense, values, LENGTH, NULL);
    ps_assign_rows(table, ids, N_ROWS, values, NULL);
    for (int step = 1; step <= N_STEPS; step++) {
        take_step(ps, dense, table, file, step);
        g_autofree char *dense_key = g_strdup_printf("dense%d", step);
        g_autofree char *rows_key = g_strdup_printf("rows%d", step);
        g_autofree char *tune_key = g_strdup_printf("tune%d", step);
        g_autofree char *tuned = g_key_file_get_string(file, optimizer, tune_key, NULL);
        if (tuned) {
            ps_tune(dense, tuned, NULL);
            ps_tune(table, tuned, NULL);
        }
        if (step < N_STEPS && !g_key_file_has_key(file, optimizer, dense_key, NULL))
            continue;
        float rows[N_VALUES];
        ps_get(dense, values, LENGTH, NULL);
        ps_prefetch(table, ids, N_ROWS, rows, NULL);
        CHECK_OK(ps_wait(ps));
        compare(file, optimizer, dense_key, values, LENGTH);
        compare(file, optimizer, rows_key, rows, N_VALUES);
    }
}

/* Runs every case of one optimizer, or of all. */
static void check_cases(const char *name, const char *mode)
{
    g_autoptr(PsTeam) team = team_start(2, 1, mode);
    g_autoptr(GKeyFile) file = vectors_load("optimizers.ini");
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    int n_cases = 0;
    for (char **group = groups + 1; *group; group++) {
        g_autofree char *kind = g_strndup(*group, strcspn(*group, "("));
        if (name && !g_str_equal(kind, name))
            continue;
        check_case(team->ps[0], file, *group);
        n_cases++;
    }
    CHECK(n_cases >= 2);
}

TEST(sgd_matches_pytorch)
{
    check_cases("sgd", "sync");
}

TEST(adagrad_matches_pytorch)
{
    check_cases("adagrad", "sync");
}

TEST(rmsprop_matches_pytorch)
{
    check_cases("rmsprop", "sync");
}

TEST(adam_matches_pytorch)
{
    check_cases("adam", "sync");
}

TEST(adamw_matches_pytorch)
{
    check_cases("adamw", "sync");
}

TEST(ftrl_matches_the_paper)
{
    check_cases("ftrl", "sync");
}

TEST(gradients_applied_on_arrival_match_the_same_vectors)
{
    check_cases(NULL, "async");
}

TEST(repeated_ids_are_summed_before_the_optimizer_runs)
{
    const char *modes[] = {"sync", "async"};
    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        g_autoptr(PsTeam) team = team_start(2, 1, modes[i]);
        const char *optimizer = "adagrad(lr=1, initial_accumulator_value=16)";
        PsVariable *repeated = declare_table(team->ps[0], "repeated", 1, optimizer);
        PsVariable *summed = declare_table(team->ps[0], "summed", 1, optimizer);
        const float three[] = {1, 2, 5}, two[] = {3, 5};
        ps_send_rows(repeated, (int64_t[]){7, 7, 9}, 3, three, NULL);
        ps_send_rows(summed, (int64_t[]){7, 9}, 2, two, NULL);
        team_step(team);
        CHECK_NEAR(read_row(repeated, 7), read_row(summed, 7), 0);
        CHECK_NEAR(read_row(repeated, 9), read_row(summed, 9), 0);
        CHECK_NEAR(read_row(repeated, 7), -3 / sqrt(16 + 9), 1e-7);
        CHECK_NEAR(read_row(repeated, 9), -5 / sqrt(16 + 25), 1e-7);
    }
}

TEST(a_bare_name_means_the_defaults_which_info_spells_out)
{
    const char *spelled[] = {
        "sgd(lr=0.001, momentum=0, dampening=0, weight_decay=0, nesterov=false)",
        "adagrad(lr=0.01, lr_decay=0, weight_decay=0, initial_accumulator_value=0, eps=1e-10)",
        "rmsprop(lr=0.01, alpha=0.99, eps=1e-08, weight_decay=0, momentum=0, centered=false)",
        "adam(lr=0.001, beta1=0.9, beta2=0.999, eps=1e-08, weight_decay=0, amsgrad=false)",
        "adamw(lr=0.001, beta1=0.9, beta2=0.999, eps=1e-08, weight_decay=0.01, amsgrad=false)",
        "ftrl(lr=0.1, beta=1, l1=0, l2=0)",
        "add",
    };
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(spelled); i++) {
        g_autofree char *name = g_strndup(spelled[i], strcspn(spelled[i], "("));
        CHECK_CONTAINS(ps_info(declare_vector(team->ps[0], name, 1, name))->optimizer, spelled[i]);
    }
}
