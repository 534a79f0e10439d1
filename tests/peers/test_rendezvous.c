#include "peers/crew.h"

static void check_vector(const PsParcel *parcel, const float *values, size_t count)
{
    CHECK(parcel->n_tensors == 1 && !parcel->dead);
    CHECK_INT(parcel->tensors[0]->shape[0], count);
    CHECK(memcmp(parcel->tensors[0]->values, (const void *)values, count * sizeof *values) == 0);
}

TEST(a_tensor_keeps_its_dtype_and_shape_and_tells_who_sent_it_when)
{
    g_autoptr(PsTeam) crew = crew_start(3, 2, 2, NULL);
    const int16_t values[2][3] = {{1, 2, 3}, {-4, 5, 6}};
    PsTensor tensor = {sizeof tensor, PS_INT16, 2, {2, 3}, values};
    double before = (double)g_get_real_time() / 1e6;
    CHECK_OK(put_one(crew->ps[1], "x", -7, &tensor));
    g_autoptr(PsParcel) parcel = take_one(crew->ps[0], "x", -7);
    const PsTensor *got = parcel->tensors[0];
    CHECK(got->dtype == PS_INT16 && got->n_dims == 2 && got->shape[0] == 2 && got->shape[1] == 3);
    CHECK(memcmp(got->values, values, sizeof values) == 0 && (uintptr_t)got->values % 64 == 0);
    CHECK(parcel->sender == 1 && g_str_equal(parcel->sender_name, "bob"));
    CHECK(parcel->sent_at >= before && parcel->sent_at <= (double)g_get_real_time() / 1e6);
}

TEST(tensors_of_every_size_are_taken_before_or_after_they_are_put)
{
    g_autoptr(PsTeam) crew = crew_start(3, 2, 2, NULL);
    const size_t counts[] = {0, 1, 16367, 16368, 16369, 65520, 65521, 3000000};
    for (int i = 0; i < 2 * (int)G_N_ELEMENTS(counts); i++) {
        size_t count = counts[i / 2];
        g_autofree float *values = floats_counting(count + 1, i);
        g_autofree char *key = g_strdup_printf("key %d", i);
        g_autoptr(PsParcel) parcel = NULL;
        PsTensor tensor = vector_of(values, count);
        PsFuture *future = NULL;
        if (i % 2)
            CHECK_OK(ps_take(crew->ps[1], key, i, &parcel, within(0, &future)));
        CHECK_OK(put_one(crew->ps[0], key, i, &tensor));
        if (i % 2)
            CHECK_OK(finish(future));
        else
            parcel = take_one(crew->ps[1], key, i);
        check_vector(parcel, values, count);
    }
}

TEST(a_branch_that_produced_nothing_arrives_as_dead)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    CHECK_OK(put_one(crew->ps[0], "else", 3, NULL));
    g_autoptr(PsParcel) parcel = take_one(crew->ps[1], "else", 3);
    CHECK(parcel->dead && !parcel->n_tensors);
}

TEST(a_tensor_is_taken_once_and_a_second_put_fails_until_then)
{
    g_autoptr(PsTeam) crew = crew_start(2, 3, 3, NULL);
    const float first[] = {1}, second[] = {2};
    PsTensor tensors[] = {vector_of(first, 1), vector_of(second, 1)};
    CHECK_OK(put_one(crew->ps[0], "x", 1, &tensors[0]));
    CHECK_FAILS(put_one(crew->ps[1], "x", 1, &tensors[1]), PS_CONFLICT, "is untaken");
    CHECK_OK(put_one(crew->ps[1], "x", 2, &tensors[1]));
    g_autoptr(PsParcel) taken = take_one(crew->ps[2], "x", 1), again = NULL;
    check_vector(taken, first, 1);

    PsFuture *future = NULL;
    CHECK_OK(ps_take(crew->ps[1], "x", 1, &again, within(0, &future)));
    CHECK(is_held(future));
    CHECK_OK(put_one(crew->ps[0], "x", 1, &tensors[1]));
    CHECK_OK(finish(future));
    check_vector(again, second, 1);
}

TEST(a_take_that_is_cancelled_at_any_moment_has_taken_all_or_nothing)
{
    g_autoptr(PsTeam) crew = crew_start(1, 3, 3, NULL);
    for (int step = 0; step < 60; step++) {
        size_t count = step % 2 ? 500000 : 10;
        g_autofree float *values = floats_counting(count, step);
        PsTensor tensor = vector_of(values, count);
        g_autoptr(PsParcel) parcel = NULL;
        PsFuture *future = NULL;
        CHECK_OK(put_one(crew->ps[0], "x", step, &tensor));
        CHECK_OK(ps_take(crew->ps[1], "x", step, &parcel, within(0, &future)));
        ps_future_wait(future, step * step * 1e-6);
        ps_future_cancel(future);
        CHECK((finish(future) == PS_OK) == (parcel != NULL));
        parcel = parcel ?: take_one(crew->ps[2], "x", step);
        check_vector(parcel, values, count);
    }
}

TEST(a_put_that_is_cancelled_half_way_never_arrives_in_part)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    const size_t count = 4000000;
    g_autofree float *values = floats_counting(count, 1);
    PsTensor tensor = vector_of(values, count);
    for (int step = 0; step < 10; step++) {
        g_autoptr(PsParcel) parcel = NULL;
        PsFuture *take = NULL, *put = NULL;
        CHECK_OK(ps_take(crew->ps[1], "x", step, &parcel, within(0, &take)));
        CHECK_OK(ps_put(crew->ps[0], "x", step, &tensor, within(0, &put)));
        ps_future_wait(put, step * 1e-3);
        ps_future_cancel(put);
        finish(put);
        put_one(crew->ps[0], "x", step, NULL);
        CHECK_OK(finish(take));
        if (!parcel->dead)
            check_vector(parcel, values, count);
    }
}

TEST(aborting_a_step_fails_its_waiters_and_frees_its_tensors)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, "--memory=32M");
    const size_t count = 5000000; /* two do not fit */
    g_autofree float *values = floats_counting(count, 0);
    PsTensor tensor = vector_of(values, count);
    PsParcel *parcel = NULL;
    PsFuture *waiting = NULL;
    CHECK_OK(put_one(crew->ps[0], "big", 5, &tensor));
    CHECK_FAILS(put_one(crew->ps[1], "big", 6, &tensor), PS_EXHAUSTED, "memory budget");
    CHECK_OK(ps_take(crew->ps[1], "never", 5, &parcel, within(0, &waiting)));
    CHECK_OK(ps_abort_step(crew->ps[0], 5, "the loss is NaN", NULL));
    CHECK_OK(ps_wait(crew->ps[0]));
    CHECK_FAILS(finish(waiting), PS_ABORTED, "rank 0 ('ann') aborted step 5: the loss is NaN");
    CHECK_FAILS(put_one(crew->ps[1], "late", 5, NULL), PS_ABORTED, "aborted step 5");
    CHECK_OK(put_one(crew->ps[1], "big", 6, &tensor));
}

TEST(an_abort_reaches_every_shard)
{
    g_autoptr(PsTeam) crew = crew_start(3, 2, 2, NULL);
    PsParcel *parcel = NULL;
    PsFuture *futures[20];
    for (size_t i = 0; i < G_N_ELEMENTS(futures); i++)
        CHECK_OK(ps_take(crew->ps[1], (char[]){(char)('a' + i), 0}, 1, &parcel, within(0, &futures[i])));
    CHECK_OK(ps_abort_step(crew->ps[0], 1, NULL, NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(futures); i++)
        CHECK_FAILS(finish(futures[i]), PS_ABORTED, "aborted step 1");
    for (int shard = 0; shard < 3; shard++) {
        PsShardStats stats = PS_SHARD_STATS_INIT;
        CHECK_OK(ps_shard_stats(crew->ps[1], shard, &stats));
        CHECK(stats.errors > 0);
    }
}

TEST(a_take_holds_up_no_wait_and_ends_with_its_deadline_or_its_client)
{
    g_autoptr(PsTeam) crew = crew_start(1, 1, 1, NULL);
    PsParcel *parcel = NULL;
    PsFuture *brief = NULL, *endless = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    CHECK_FAILS(ps_take(crew->ps[0], "x", 0, &parcel, &options), PS_INVALID, "needs a future or a callback");
    options.future = &endless;
    options.timeout = PS_FOREVER;
    CHECK_OK(ps_take(crew->ps[0], "x", 0, &parcel, &options));
    CHECK_OK(ps_take(crew->ps[0], "y", 2, &parcel, within(1, &brief)));
    CHECK_OK(ps_wait(crew->ps[0]));
    CHECK_FAILS(finish(brief), PS_TIMEOUT, "take 'y' of step 2 timed out after 1 s: nobody has put it");
    crew_leave(crew, 0);
    CHECK_FAILS(finish(endless), PS_CANCELLED, "this trainer is leaving");
    CHECK(!parcel);
}

TEST(a_tensor_outlives_its_sender_but_not_the_run)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    CHECK_OK(put_one(crew->ps[0], "wanted", 0, NULL));
    CHECK_OK(put_one(crew->ps[0], "left", 0, NULL));
    crew_leave(crew, 0);
    ps_parcel_free(take_one(crew->ps[1], "wanted", 0));
    crew_leave(crew, 1);
    crew_connect(crew, 0);
    CHECK_OK(put_one(crew->ps[0], "left", 0, NULL));
}

TEST(a_malformed_tensor_is_refused_at_once)
{
    g_autoptr(PsTeam) crew = crew_start(1, 1, 1, NULL);
    PsClient *ann = crew->ps[0];
    CHECK_FAILS(ps_put(ann, "x", 0, &(PsTensor){sizeof(PsTensor), PS_INT8, 1, {-1}, ""}, NULL), PS_INVALID,
                "shape");
    CHECK_FAILS(
        ps_put(ann, "x", 0, &(PsTensor){sizeof(PsTensor), PS_INT8, 2, {1LL << 40, 1LL << 40}, ""}, NULL),
        PS_INVALID, "too large");
    CHECK_FAILS(ps_put(ann, "x", 0, &(PsTensor){sizeof(PsTensor), PS_INT8, 9}, NULL), PS_INVALID,
                "8 dimensions");
    CHECK_FAILS(ps_put(ann, "x", 0, &(PsTensor)PS_TENSOR_INIT, NULL), PS_INVALID, "a buffer is NULL");
    CHECK_FAILS(ps_put(ann, "", 0, NULL, NULL), PS_INVALID, "put: a key needs a name");
    CHECK_FAILS(ps_wait(ann), PS_INVALID, "shape");
}
