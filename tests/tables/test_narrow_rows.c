/* Rows in bfloat16, and row-wise Adagrad. */
#include <float.h>
#include <math.h>

#include "support/vectors.h"
#include "tables/rows.h"

TEST(updates_match_their_vectors)
{
    g_autoptr(PsTeam) team = team_start(2, 1, "async");
    g_autoptr(GKeyFile) file = vectors_load("rows.ini");
    g_auto(GStrv) groups = g_key_file_get_groups(file, NULL);
    CHECK_INT(g_strv_length(groups), 6);
    for (char **name = groups; *name; name++) {
        g_autofree char *optimizer = g_key_file_get_string(file, *name, "optimizer", NULL);
        bool narrow = g_str_has_prefix(*name, "bfloat16");
        size_t width = 0, count = 0;
        g_autofree double *expected = vectors_numbers(file, *name, "values", &width);
        g_autofree double *gradients = vectors_numbers(file, *name, "gradients", &count);
        int64_t id = g_key_file_get_int64(file, *name, "id", NULL);
        PsVariable *table = TABLE(team->ps[0], *name, width, .init = "uniform(a=1, b=2)", .seed = 42,
                                  .optimizer = optimizer, .storage = narrow ? PS_BFLOAT16 : PS_FLOAT32);
        g_autofree float *sent = g_new(float, count);
        for (size_t i = 0; i < count; i++)
            sent[i] = (float)gradients[i];
        for (size_t first = 0; first < count; first += width)
            CHECK_OK(ps_send_rows(table, &id, 1, sent + first, NULL));
        CHECK_OK(ps_wait(team->ps[0]));
        g_autofree float *row = read_range(table, id, 1);
        for (size_t i = 0; i < width; i++)
            CHECK_NEAR(row[i], expected[i], narrow ? 0 : 2e-6);
    }
}

TEST(updates_too_small_for_bfloat16_add_up_on_average)
{
    enum {
        N_ROWS = 200,
        WIDTH = 50
    };
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    for (int sign = -1; sign <= 1; sign += 2) {
        PsVariable *table = TABLE(team->ps[0], "t", WIDTH, .optimizer = "add", .storage = PS_BFLOAT16);
        assign_range(table, 0, N_ROWS, 1.5f * (float)sign);
        for (int update = 0; update < 256; update++)
            send_range(table, 0, N_ROWS, 0x1p-12f); /* a 32nd of the spacing, 2^-7 */
        g_autofree float *rows = read_range(table, 0, N_ROWS);
        double sum = 0, squares = 0;
        for (int i = 0; i < N_ROWS * WIDTH; i++) {
            double moves = (rows[i] - 1.5 * sign) * 128;
            sum += moves;
            squares += (moves - 8) * (moves - 8);
        }
        /* Binomial(256, 1/32), within four standard errors. */
        CHECK_NEAR(sum / N_ROWS / WIDTH, 8, 0.112);
        CHECK_NEAR(squares / N_ROWS / WIDTH, 7.75, 0.45);
    }
}

TEST(assigned_and_initial_values_round_to_the_nearest_and_stay_finite)
{
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsVariable *table =
        TABLE(team->ps[0], "t", 5, .init = "constant(val=0.1)", .optimizer = "add", .storage = PS_BFLOAT16);
    const float given[] = {0x1.01p0f, 0x1.03p0f, 0x1.0101p0f, FLT_MAX, -FLT_MAX};
    const float nearest[] = {1, 0x1.04p0f, 0x1.02p0f, 0x1.fep127f, -0x1.fep127f};
    CHECK_OK(ps_assign_rows(table, &(int64_t){0}, 1, given, NULL));
    send_range(table, 0, 2, 0);
    CHECK_OK(ps_wait(team->ps[0]));
    g_autofree float *rows = read_range(table, 0, 3);
    for (size_t i = 0; i < 5; i++)
        CHECK_NEAR(rows[i], nearest[i], 0);
    CHECK_INT(floats_unlike(rows + 5, 10, 0x1.9ap-4f), 0); /* with a row and without */
    CHECK_INT(info_of(team->ps[0], "t")->bytes, (int64_t)2 * 5 * 2);
}

TEST(a_row_whose_accumulator_would_overflow_is_left_as_it_was)
{
    g_autoptr(PsTeam) team = team_start(1, 1, "async");
    PsVariable *table =
        TABLE(team->ps[0], "t", 1, .optimizer = "rowwise_adagrad(lr=1)", .storage = PS_BFLOAT16);
    const float huge = 1e30f;
    CHECK_OK(ps_send_rows(table, &(int64_t){0}, 1, &huge, NULL));
    CHECK_FAILS(ps_wait(team->ps[0]), PS_NOT_FINITE, "overflowed");
    send_range(table, 0, 1, 4);
    CHECK_NEAR(read_row(table, 0), -1, 0);
}
