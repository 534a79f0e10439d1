#include <math.h>

#include "peers/crew.h"

/* Each rank has `count` values, one after the other. */
static void all_reduce(PsTeam *crew, void *values, size_t count, PsDtype dtype, size_t size,
                       PsCombine combine)
{
    for (int rank = crew->size - 1; rank >= 0; rank--)
        CHECK_OK(ps_all_reduce(crew->ps[rank], (char *)values + (size_t)rank * count * size, count, dtype,
                               combine, NULL));
}

static void wait_all(PsTeam *crew, PsStatus status, const char *words)
{
    for (int rank = 0; rank < crew->size; rank++)
        CHECK_FAILS(ps_wait(crew->ps[rank]), status, words);
}

TEST(all_get_the_sum_the_mean_the_minimum_and_the_maximum)
{
    g_autoptr(PsTeam) crew = crew_start(2, 3, 3, NULL);
    const float expected[4][2] = {{9, -3}, {3, -1}, {1, -8}, {6, 5}};
    float values[4][3][2];
    for (int combine = 0; combine < 4; combine++) {
        memcpy(values[combine], (float[3][2]){{1, 5}, {6, -8}, {2, 0}}, sizeof values[0]);
        all_reduce(crew, values[combine], 2, PS_FLOAT32, sizeof(float), (PsCombine)combine);
    }
    wait_all(crew, PS_OK, "");
    for (int i = 0; i < 4 * 3 * 2; i++)
        CHECK_NEAR(values[i / 6][i / 2 % 3][i % 2], expected[i / 6][i % 2], 0);
}

TEST(floats_are_added_in_rank_order_and_a_nan_shows)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    double sums[] = {1e100, -1e100, 1}, maxima[] = {1, NAN, 2};
    all_reduce(crew, sums, 1, PS_FLOAT64, sizeof(double), PS_COMBINE_SUM);
    all_reduce(crew, maxima, 1, PS_FLOAT64, sizeof(double), PS_COMBINE_MAX);
    wait_all(crew, PS_OK, "");
    CHECK(sums[0] == 1 && sums[2] == 1 && isnan(maxima[0]) && isnan(maxima[2]));
}

TEST(integers_are_exact_or_an_error)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    int64_t counts[] = {(1LL << 60) + 1, 2};
    int8_t small[] = {100, 100};
    all_reduce(crew, counts, 1, PS_INT64, sizeof *counts, PS_COMBINE_SUM);
    wait_all(crew, PS_OK, "");
    CHECK(counts[0] == (1LL << 60) + 3 && counts[1] == counts[0]);
    all_reduce(crew, small, 1, PS_INT8, 1, PS_COMBINE_SUM);
    wait_all(crew, PS_INVALID, "does not fit in int8");
    CHECK(small[0] == 100);
}

TEST(a_broadcast_gives_all_the_roots_values)
{
    enum {
        COUNT = PS_MAX_COLLECTIVE / sizeof(float)
    };
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    g_autofree float *values = floats_counting(3 * (size_t)COUNT, 0);
    for (int rank = 0; rank < 3; rank++)
        CHECK_OK(ps_broadcast(crew->ps[rank], values + (size_t)rank * COUNT, COUNT, PS_FLOAT32, 1, NULL));
    wait_all(crew, PS_OK, "");
    for (size_t i = 0; i < 3 * (size_t)COUNT; i++)
        CHECK(values[i] == (float)(COUNT + i % COUNT));
}

TEST(trainers_that_disagree_are_all_told_and_go_on)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    float values[] = {1, 2, 3};
    CHECK_OK(ps_all_reduce(crew->ps[0], values, 2, PS_FLOAT32, PS_COMBINE_SUM, NULL));
    CHECK_OK(ps_broadcast(crew->ps[1], values + 2, 1, PS_FLOAT32, 1, NULL));
    CHECK_FAILS(ps_wait(crew->ps[0]), PS_CONFLICT, "the sum of 2 float32");
    CHECK_FAILS(ps_wait(crew->ps[1]), PS_CONFLICT, "rank 1's broadcast of 1 float32");
    all_reduce(crew, values, 1, PS_FLOAT32, sizeof(float), PS_COMBINE_SUM);
    wait_all(crew, PS_OK, "");
    CHECK(values[0] == 3 && values[1] == 3);
}

TEST(one_that_times_out_names_who_is_missing_and_still_counts)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    float values[] = {1, 2};
    PsFuture *future = NULL;
    CHECK_OK(ps_all_reduce(crew->ps[0], values, 1, PS_FLOAT32, PS_COMBINE_SUM, within(1, &future)));
    CHECK_FAILS(finish(future), PS_TIMEOUT, "waiting for rank 1 to reach the all-reduce");
    CHECK_OK(ps_all_reduce(crew->ps[1], values + 1, 1, PS_FLOAT32, PS_COMBINE_SUM, NULL)
                 ?: ps_wait(crew->ps[1]));
    CHECK(values[0] == 1 && values[1] == 3);
    all_reduce(crew, values, 1, PS_FLOAT32, sizeof(float), PS_COMBINE_MEAN);
    wait_all(crew, PS_OK, "");
    CHECK(values[0] == 2 && values[1] == 2);
}

TEST(nobody_waits_for_a_trainer_that_has_completed)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    float values[] = {1, 2};
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(ps_all_reduce(crew->ps[rank], values + rank, 1, PS_FLOAT32, PS_COMBINE_MEAN, NULL));
    crew_leave(crew, 2);
    crew->size = 2;
    wait_all(crew, PS_OK, "");
    CHECK(values[0] == 1.5 && values[1] == 1.5);
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(ps_broadcast(crew->ps[rank], values + rank, 1, PS_FLOAT32, 2, NULL));
    wait_all(crew, PS_PEER_GONE, "its root, rank 2, is not in the run");
}

TEST(bad_arguments_are_refused_at_once)
{
    g_autoptr(PsTeam) crew = crew_start(1, 1, 1, NULL);
    PsClient *ann = crew->ps[0];
    int32_t value = 0;
    CHECK_FAILS(ps_all_reduce(ann, &value, 1, PS_INT32, PS_COMBINE_MEAN, NULL), PS_INVALID,
                "the mean is for floats");
    CHECK_FAILS(ps_all_reduce(ann, &value, SIZE_MAX, PS_INT32, PS_COMBINE_SUM, NULL), PS_INVALID,
                "at most 256.0 KiB");
    CHECK_FAILS(ps_all_reduce(ann, &value, 1, PS_INT32, (PsCombine)4, NULL), PS_INVALID, "no way to combine");
    CHECK_FAILS(ps_all_reduce(ann, NULL, 1, PS_INT32, PS_COMBINE_SUM, NULL), PS_INVALID, "a buffer is NULL");
    CHECK_FAILS(ps_broadcast(ann, &value, 1, PS_INT32, 1, NULL), PS_INVALID, "no rank 1 among 1");
    CHECK_FAILS(ps_broadcast(ann, &value, 1, PS_INT32, -1, NULL), PS_INVALID, "the root is a rank");
    CHECK_FAILS(ps_wait(ann), PS_INVALID, "the mean");
    CHECK_OK(ps_all_reduce(ann, NULL, 0, PS_INT32, PS_COMBINE_SUM, NULL) ?: ps_wait(ann));
}
