/* A run that is saved, killed and resumed ends with the bits of one that was left alone. */
#include "checkpoints/site.h"

enum {
    LENGTH = 4 * 65536 + 1000,
    N_ROWS = 600,
    WIDTH = 6,
    N_DRAWN = 40, /* rows in a step, so each has an update count of its own */
    N_TRAINERS = 2,
    TUNED_AT = 30,
    SAVED_AT = 50,
    N_STEPS = 100,
};

typedef struct {
    float dense[LENGTH], rows[N_ROWS * WIDTH];
} Model;

/* Its place in the data is known only from the state that it commits with each step. */
typedef struct {
    PsClient *client;
    PsVariable *dense, *table;
    uint64_t random;
} Trainer;

static uint32_t draw(Trainer *trainer)
{
    trainer->random = trainer->random * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(trainer->random >> 40);
}

static void join(Trainer *trainers, const PsSite *site, int64_t expected_step)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.init = "normal(std=0.5)";
    spec.optimizer = "adam(lr=0.01)";
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        Trainer *trainer = &trainers[rank];
        *trainer = (Trainer){cluster_connect(site->cluster, rank, N_TRAINERS), .random = (uint64_t)rank};
        CHECK_OK(ps_declare_dense(trainer->client, "dense", &(int64_t){LENGTH}, 1, &spec, &trainer->dense));
        CHECK_OK(ps_declare_table(trainer->client, "table", WIDTH, &spec, &trainer->table));
        PsProgress progress = PS_PROGRESS_INIT;
        CHECK_OK(ps_progress(trainer->client, rank, &progress));
        CHECK_INT(progress.step, expected_step);
        CHECK_INT(ps_steps(trainer->client), expected_step);
        CHECK_INT(progress.state_size, expected_step ? sizeof trainer->random : 0);
        memcpy(&trainer->random, progress.state, progress.state_size);
    }
}

/* The gradient pulls each value towards a random target. */
static void take_step(Trainer *trainer)
{
    g_autofree float *dense = g_new(float, LENGTH);
    float rows[N_DRAWN * WIDTH];
    int64_t ids[N_DRAWN];
    for (size_t i = 0; i < N_DRAWN; i++)
        ids[i] = draw(trainer) % N_ROWS;
    ps_get(trainer->dense, dense, LENGTH, NULL);
    ps_prefetch(trainer->table, ids, N_DRAWN, rows, NULL);
    CHECK_OK(ps_wait(trainer->client));
    float target = (float)(draw(trainer) % 1000) / 1000;
    for (size_t i = 0; i < LENGTH; i++)
        dense[i] -= target;
    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++)
        rows[i] -= target;
    ps_send(trainer->dense, dense, LENGTH, NULL);
    ps_send_rows(trainer->table, ids, N_DRAWN, rows, NULL);
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.state = &trainer->random;
    options.state_size = sizeof trainer->random;
    ps_step(trainer->client, &options);
    CHECK_OK(ps_wait(trainer->client));
}

static void train_until(Trainer *trainers, int64_t end)
{
    for (int64_t step = ps_steps(trainers[0].client); step < end; step++) {
        if (step == TUNED_AT) {
            job_step(trainers[0].client); /* waits until the last step is applied */
            ps_tune(trainers[0].dense, "lr=0.003", NULL);
            ps_tune(trainers[0].table, "lr=0.05", NULL);
        }
        for (int rank = 0; rank < N_TRAINERS; rank++)
            take_step(&trainers[rank]);
    }
}

static void leave(Trainer *trainers)
{
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        CHECK_OK(ps_complete(trainers[rank].client));
        CHECK_OK(ps_close(trainers[rank].client));
    }
}

static void finish(const PsSite *site, int64_t from_step, Model *model)
{
    Trainer trainers[N_TRAINERS];
    join(trainers, site, from_step);
    train_until(trainers, N_STEPS);
    g_autofree int64_t *ids = ids_from(0, N_ROWS);
    ps_get(trainers[0].dense, model->dense, LENGTH, NULL);
    ps_prefetch(trainers[0].table, ids, N_ROWS, model->rows, NULL);
    leave(trainers);
}

static void check_resumes(const PsSite *site)
{
    static Model undisturbed, resumed;
    static bool known;
    if (!known) {
        g_autoptr(PsSite) calm = site_start(1);
        finish(calm, 0, &undisturbed);
        known = true;
    }
    resumed = (Model){0};
    finish(site, SAVED_AT, &resumed);
    CHECK(memcmp((const char *)resumed.dense, (const char *)undisturbed.dense, sizeof resumed.dense) == 0);
    CHECK(memcmp((const char *)resumed.rows, (const char *)undisturbed.rows, sizeof resumed.rows) == 0);
}

/* Saves at every multiple of `every`, the last time at SAVED_AT, and trains on a little before the crash. */
static PsSite *save_and_crash(unsigned n_shards, int64_t every)
{
    PsSite *site = site_start(n_shards);
    Trainer trainers[N_TRAINERS];
    join(trainers, site, 0);
    for (int64_t step = every; step <= SAVED_AT; step += every) {
        train_until(trainers, step);
        take_checkpoint(trainers[0].client, NULL);
    }
    train_until(trainers, SAVED_AT + 3);
    site_crash_all(site);
    for (int rank = 0; rank < N_TRAINERS; rank++)
        CHECK_OK(ps_close(trainers[rank].client));
    return site;
}

TEST(a_run_that_is_saved_killed_and_resumed_ends_with_the_same_bits)
{
    g_autoptr(PsSite) site = save_and_crash(1, SAVED_AT);
    check_resumes(site);
}

TEST(a_run_resumes_with_the_same_bits_from_a_chain_of_incrementals_on_three_shards)
{
    g_autoptr(PsSite) site = save_and_crash(3, 10);
    check_resumes(site);
}

TEST(a_run_saved_on_three_shards_resumes_with_the_same_bits_on_two_and_on_five)
{
    g_autoptr(PsSite) old = save_and_crash(3, 25);
    g_autofree char *backup = g_build_filename(old->directory, "backup", NULL);
    PSCTL(old, "backup", backup);

    g_autoptr(PsSite) two = site_start(2);
    PSCTL(two, "restore", "--from", backup);
    check_resumes(two);

    g_autoptr(PsSite) five = site_start(5);
    PSCTL(five, "restore", "--from", backup);
    site_crash_all(five); /* what was restored is on their own disk too */
    check_resumes(five);
}
