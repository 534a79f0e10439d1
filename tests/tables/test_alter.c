/* Altering and erasing while trainers go on, against runs that are left alone. */
#include "tables/rows.h"

enum {
    N_IDS = 600,
    WIDTH = 4,
    N_TRAINERS = 2
};

/* Sends gradients that depend on the step and the rank, in two calls that share some ids. */
static void send_batch(PsVariable *table, PsVariable *dense, int rank, int64_t step, float *gradients)
{
    int64_t ids[N_IDS / 3];
    for (size_t i = 0; i < (size_t)N_IDS * WIDTH; i++)
        gradients[i] = (float)((step * 7 + (int64_t)i * (rank + 3)) % 23 - 11) / 9;
    for (int half = 0; half < 2; half++) {
        for (int64_t i = 0; i < N_IDS / 3; i++)
            ids[i] = (step * 13 + i * (2 + half) + rank) % N_IDS;
        ps_send_rows(table, ids, N_IDS / 3, gradients + half, NULL);
    }
    ps_send(dense, gradients, N_IDS, NULL);
}

typedef struct {
    PsClient *client;
    PsVariable *table, *dense;
    _Atomic int64_t *last_step; /* which another thread lowers, to a step that is still ahead */
    _Atomic int64_t step;
    PsStatus status;
} PsRunner;

static void *run_trainer(void *object)
{
    PsRunner *runner = object;
    g_autofree float *gradients = floats_new((size_t)N_IDS * WIDTH, 0), *values = floats_new(N_IDS, 0);
    for (; runner->step < *runner->last_step && runner->status == PS_OK; runner->step++) {
        send_batch(runner->table, runner->dense, ps_rank(runner->client), runner->step, gradients);
        ps_step(runner->client, NULL);
        ps_get(runner->dense, values, N_IDS, NULL);
        runner->status = ps_wait(runner->client);
    }
    return NULL;
}

/* Each makes no difference to the bits, and together they take every way through an alteration. */
static void meddle(PsClient *observer, int round)
{
    PsVariable *table = NULL, *dense = NULL;
    CHECK_OK(ps_open(observer, "t", &table));
    CHECK_OK(ps_open(observer, "d", &dense));
    PsAlteration alteration = PS_ALTERATION_INIT;
    alteration.max_rows = round % 4 == 3 ? 0 : 100000 + (uint64_t)round;
    alteration.expire_seconds = round % 3 ? 100000 : 0;
    CHECK_OK(ps_alter(table, &alteration));
    CHECK_INT(ps_info(table)->max_rows, alteration.max_rows);
    alteration = (PsAlteration)PS_ALTERATION_INIT;
    alteration.optimizer = round % 2 ? "adam(lr=0.1)" : "adamw(lr=0.1, weight_decay=0)";
    CHECK_OK(ps_alter(round % 4 < 2 ? table : dense, &alteration));
    CHECK_OK(ps_erase(observer, "t", &(int64_t){-5}, 1));
}

/* With `*n_stepsp` at 0 it is meddled with, and sets how many steps that took. Returns rows and then values.
 */
static float *train(unsigned n_shards, int64_t *n_stepsp)
{
    g_autoptr(PsTeam) team = team_start(n_shards, N_TRAINERS, NULL);
    _Atomic int64_t last_step = *n_stepsp ?: INT64_MAX;
    PsRunner runners[N_TRAINERS];
    pthread_t threads[N_TRAINERS];
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        PsClient *client = team->ps[rank];
        runners[rank] = (PsRunner){.client = client,
                                   .table = TABLE(client, "t", WIDTH, .init = "normal",
                                                  .optimizer = "adam(lr=0.1)", .admit_after = 3,
                                                  .expire_steps = 5, .max_rows = *n_stepsp ? 1000000 : 10000),
                                   .dense = declare_vector(client, "d", N_IDS, "adam(lr=0.1)"),
                                   .last_step = &last_step};
    }
    for (int rank = 0; rank < N_TRAINERS; rank++)
        CHECK_INT(pthread_create(&threads[rank], NULL, run_trainer, &runners[rank]), 0);
    if (!*n_stepsp) {
        PsClient *observer = cluster_connect(team->cluster, 0, 0);
        for (int round = 0; round < 24 || (runners[0].step < 50 && round < 10000); round++)
            meddle(observer, round);
        leave(observer);
        last_step = *n_stepsp = runners[0].step + 200;
    }
    for (int rank = 0; rank < N_TRAINERS; rank++)
        pthread_join(threads[rank], NULL);
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        CHECK_INT(runners[rank].status, PS_OK);
        CHECK_INT(runners[rank].step, *n_stepsp);
    }
    float *result = g_renew(float, read_range(runners[0].table, 0, N_IDS), (size_t)N_IDS *(WIDTH + 1));
    read_all(runners[0].dense, result + (size_t)N_IDS * WIDTH);
    return result;
}

TEST(limits_that_are_raised_in_the_middle_of_a_run_give_the_bits_of_a_run_that_had_them_from_the_start)
{
    int64_t n_steps = 0;
    g_autofree void *altered = train(3, &n_steps), *undisturbed = train(1, &n_steps);
    CHECK(n_steps >= 250);
    CHECK(memcmp(altered, undisturbed, sizeof(float) * N_IDS * (WIDTH + 1)) == 0);
}

TEST(a_handle_of_the_old_width_is_refused_and_opening_gives_one_of_the_new)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    PsVariable *tables[2], *wide = NULL;
    for (int rank = 0; rank < 2; rank++) {
        tables[rank] = TABLE(team->ps[rank], "t", 2, .init = "constant(val=7)", .optimizer = "sgd(lr=1)");
        send_range(tables[rank], 0, 20, (float)(2 + 2 * rank)); /* these wait for their step */
    }
    PsAlteration alteration = PS_ALTERATION_INIT;
    alteration.width = 3;
    CHECK_OK(ps_alter(tables[0], &alteration));
    team_step(team);
    for (int rank = 0; rank < 2; rank++) {
        float row[3] = {0, 0, -1};
        CHECK_OK(ps_open(team->ps[rank], "t", &wide));
        CHECK(ps_info(wide)->width == 3 && ps_info(tables[rank])->width == 2);
        ps_prefetch(tables[rank], &(int64_t){19}, 1, row, NULL);
        CHECK_FAILS(ps_wait(team->ps[rank]), PS_CONFLICT, "open it again");
        CHECK(row[2] == -1);
        ps_prefetch(wide, &(int64_t){19}, 1, row, NULL);
        CHECK_OK(ps_wait(team->ps[rank]));
        CHECK(row[0] == 4 && row[1] == 4 && row[2] == 7);
    }
}

TEST(declaring_again_with_other_policies_leaves_one_warning)
{
    g_autoptr(PsTeam) team = team_start(2, 1, NULL);
    TABLE(team->ps[0], "t", 1, .max_rows = 10);
    TABLE(team->ps[0], "t", 1, .max_rows = 10);
    CHECK(!ps_take_warning());
    TABLE(team->ps[0], "t", 1, .max_rows = 1000);
    CHECK_CONTAINS(ps_take_warning(),
                   "keeps max_rows=10, though it is declared with max_rows=1000; to change");
    CHECK(!ps_take_warning());
}
