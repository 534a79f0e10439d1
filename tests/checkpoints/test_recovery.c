/* Periodic checkpoints, and what clients see when a shard goes back to a checkpoint. */
#include "checkpoints/site.h"

enum {
    N_ROWS = 32 /* enough for some on every shard */
};

/* Each of its steps adds 1 to every row. */
typedef struct {
    PsClient *client;
    PsVariable *table;
} Trainer;

static Trainer join_with(PsOptions options)
{
    Trainer trainer = {0};
    CHECK_OK(ps_connect(&options, &trainer.client));
    trainer.table = declare_table(trainer.client, "counts", 1, "add");
    return trainer;
}

static Trainer join(const PsSite *site, int rank, int n_trainers)
{
    return join_with(cluster_options(site->cluster, rank, n_trainers));
}

static PsStatus try_step(Trainer trainer)
{
    g_autofree int64_t *ids = ids_from(0, N_ROWS);
    g_autofree float *ones = filled(N_ROWS, 1);
    ps_send_rows(trainer.table, ids, N_ROWS, ones, NULL);
    ps_step(trainer.client, NULL);
    return ps_wait(trainer.client);
}

static void train(const Trainer *trainers, int n_trainers, int n_steps)
{
    for (int i = 0; i < n_steps * n_trainers; i++)
        CHECK_OK(try_step(trainers[i % n_trainers]));
}

static PsStatus try_read(Trainer trainer, float *rows)
{
    g_autofree int64_t *ids = ids_from(0, N_ROWS);
    ps_prefetch(trainer.table, ids, N_ROWS, rows, NULL);
    return ps_wait(trainer.client);
}

/* Every row has one of the two counts, and each count occurs. */
static void check_counts(Trainer trainer, float low, float high)
{
    float rows[N_ROWS];
    CHECK_OK(try_read(trainer, rows));
    bool has_low = false, has_high = false;
    for (size_t i = 0; i < N_ROWS; i++) {
        if (rows[i] != low && rows[i] != high)
            FAIL("row %zu is %g, not %g or %g", i, rows[i], low, high);
        has_low |= rows[i] == low;
        has_high |= rows[i] == high;
    }
    CHECK(has_low && has_high);
}

static void leave(Trainer trainer)
{
    CHECK_OK(ps_complete(trainer.client));
    CHECK_OK(ps_close(trainer.client));
}

static void check_numbers(const PsSite *site, const char *key, const char *expected)
{
    g_autofree char *numbers = site_numbers(site, "checkpoints", key);
    if (!g_str_equal(numbers, expected))
        FAIL("the checkpoints have %s '%s', not '%s'", key, numbers, expected);
}

/* Unlike ps_wait(), ps_recover() waits for a periodic checkpoint. With no fault, it does nothing else. */
static void await_checkpoint(Trainer trainer)
{
    CHECK_OK(ps_recover(trainer.client, PS_CONTINUE));
}

/* ---- Periodic checkpoints ---- */

TEST(the_lowest_live_rank_saves_every_so_many_steps)
{
    g_autoptr(PsSite) site = site_start(2);
    Trainer trainers[3];
    for (int rank = 0; rank < 3; rank++) {
        PsOptions options = cluster_options(site->cluster, rank, 3);
        options.checkpoint_steps = 5;
        trainers[rank] = join_with(options);
    }
    for (int round = 0; round < 2; round++) {
        train(trainers, 3, 5);
        await_checkpoint(trainers[0]);
    }
    train(trainers, 3, 2);
    check_numbers(site, "step", "5 10");

    /* The others hear that rank 0 has left when they next renew their leases. */
    leave(trainers[0]);
    for (bool saved = false; !saved;) {
        CHECK(ps_steps(trainers[1].client) < 3000);
        g_usleep(100 * G_TIME_SPAN_MILLISECOND);
        train(trainers + 1, 2, 5);
        await_checkpoint(trainers[1]);
        g_autofree char *ids = site_numbers(site, "checkpoints", "id");
        saved = !g_str_equal(ids, "1 2");
    }
    leave(trainers[1]);
    leave(trainers[2]);

    site_crash_all(site);
    Trainer next = join(site, 0, 1);
    int64_t step = ps_steps(next.client);
    CHECK(step > 12);
    check_counts(next, (float)(3 * 12 + 2 * (step - 12)), (float)(3 * 12 + 2 * (step - 12)));
    leave(next);
}

TEST(a_checkpoint_is_taken_at_the_first_step_after_so_many_seconds)
{
    g_autoptr(PsSite) site = site_start(2);
    PsOptions options = cluster_options(site->cluster, 0, 1);
    options.checkpoint_seconds = 3600;
    Trainer trainer = join_with(options);
    train(&trainer, 1, 3);
    leave(trainer);
    check_numbers(site, "step", "");

    options.checkpoint_seconds = 0.05;
    trainer = join_with(options);
    g_usleep(100 * G_TIME_SPAN_MILLISECOND);
    train(&trainer, 1, 1);
    leave(trainer);
    check_numbers(site, "step", "4");
}

TEST(a_periodic_checkpoint_that_fails_reaches_the_next_wait_and_training_goes_on)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 1);
    options.checkpoint_steps = 10;
    Trainer trainer = join_with(options);
    train(&trainer, 1, 9);
    PsStatus status = try_step(trainer);
    for (int i = 0; i < 60000 && status == PS_OK; i++) {
        g_usleep(1000);
        status = ps_wait(trainer.client);
    }
    CHECK_FAILS(status, PS_MISUSE, "--data-dir");
    train(&trainer, 1, 2);
    check_counts(trainer, 12, 12);
    leave(trainer);
}

TEST(a_checkpoint_holds_the_calls_before_it_and_none_of_the_steps_after_it)
{
    g_autoptr(PsSite) site = site_start(3);
    Trainer trainer = join(site, 0, 1);
    g_autofree int64_t *ids = ids_from(0, N_ROWS);
    g_autofree float *ones = filled(N_ROWS, 1);
    for (int step = 1; step <= 8; step++) {
        ps_send_rows(trainer.table, ids, N_ROWS, ones, NULL);
        ps_step(trainer.client, NULL);
        if (step == 4)
            ps_checkpoint(trainer.client, NULL, NULL);
    }
    leave(trainer);
    site_crash_all(site);
    trainer = join(site, 0, 1);
    check_counts(trainer, 4, 4);
    leave(trainer);
}

TEST(two_clients_that_checkpoint_at_once_both_succeed)
{
    g_autoptr(PsSite) site = site_start(3);
    Trainer trainer = join(site, 0, 1);
    PsClient *observer = cluster_connect(site->cluster, 0, 0);
    for (int round = 0; round < 3; round++) {
        g_autofree char *ours = g_strdup_printf("trainer-%d", round);
        g_autofree char *theirs = g_strdup_printf("observer-%d", round);
        train(&trainer, 1, 1);
        CHECK_OK(ps_checkpoint(trainer.client, ours, NULL));
        CHECK_OK(ps_checkpoint(observer, theirs, NULL));
        CHECK_OK(ps_wait(trainer.client));
        CHECK_OK(ps_wait(observer));
    }
    CHECK_OK(ps_close(observer));
    leave(trainer);
    check_numbers(site, "step", "1 1 2 2 3 3");
}

/* ---- Going back ---- */

/* A checkpoint has step 3, and the job step 5. */
static Trainer train_past_a_checkpoint(const PsSite *site)
{
    Trainer trainer = join(site, 0, 1);
    train(&trainer, 1, 3);
    take_checkpoint(trainer.client, NULL);
    train(&trainer, 1, 2);
    return trainer;
}

static void check_choice(unsigned crashed, PsRecovery recovery, int step)
{
    g_autoptr(PsSite) site = site_start(3);
    leave(train_past_a_checkpoint(site));
    site_crash(site, crashed);

    PsOptions options = cluster_options(site->cluster, 0, 1);
    PsClient *undecided = NULL;
    g_autofree char *words = g_strdup_printf("shard %u at %s restarted and went back to step 3", crashed,
                                             site->cluster->addresses[crashed]);
    CHECK_FAILS(ps_connect(&options, &undecided), PS_RESTARTED, words);
    CHECK_CONTAINS(ps_error_message(), "PS_RECOVERY");

    options.recovery = recovery;
    Trainer trainer = join_with(options);
    CHECK_INT(ps_steps(trainer.client), step);
    train(&trainer, 1, 1);
    check_counts(trainer, 4, (float)step + 1);
    leave(trainer);

    trainer = join(site, 0, 1); /* the choice is made once */
    CHECK_INT(ps_steps(trainer.client), step + 1);
    leave(trainer);
}

TEST(a_new_run_that_finds_a_shard_gone_back_may_continue)
{
    check_choice(0, PS_CONTINUE, 5);
    check_choice(2, PS_CONTINUE, 5);
}

TEST(a_new_run_that_finds_a_shard_gone_back_may_roll_back)
{
    check_choice(0, PS_ROLL_BACK, 3);
    check_choice(2, PS_ROLL_BACK, 3);
}

TEST(a_checkpoint_between_a_crash_and_the_recovery_is_refused)
{
    g_autoptr(PsSite) site = site_start(2);
    Trainer trainer = train_past_a_checkpoint(site);
    site_crash(site, 1);
    PsClient *observer = cluster_connect(site->cluster, 0, 0);
    ps_checkpoint(observer, NULL, NULL);
    CHECK_FAILS(ps_close(observer), PS_CONFLICT, "went back to step 3");

    CHECK_FAILS(try_step(trainer), PS_RESTARTED, "step 3");
    CHECK_OK(ps_recover(trainer.client, PS_ROLL_BACK));
    check_counts(trainer, 3, 3);
    train(&trainer, 1, 1);
    take_checkpoint(trainer.client, NULL);
    leave(trainer);
    check_numbers(site, "step", "3 4");
}

TEST(a_restore_tells_connected_clients_and_their_handles_survive_recovery)
{
    g_autoptr(PsSite) site = site_start(2);
    Trainer trainer = train_past_a_checkpoint(site), observer = join(site, 0, 0);
    PsVariable *later = declare_vector(trainer.client, "later", 1, "add");
    PSCTL(site, "restore");

    float rows[N_ROWS];
    CHECK_FAILS(try_step(trainer), PS_RESTARTED, "restored to checkpoint 1, at step 3");
    CHECK_FAILS(try_read(observer, rows), PS_RESTARTED, "restored to checkpoint 1, at step 3");
    CHECK_OK(ps_recover(trainer.client, PS_CONTINUE));
    CHECK_OK(ps_recover(observer.client, PS_CONTINUE));
    CHECK_INT(ps_steps(trainer.client), 3);
    train(&trainer, 1, 1);
    check_counts(trainer, 4, 4);
    check_counts(observer, 4, 4);
    ps_get(later, rows, 1, NULL);
    CHECK_FAILS(ps_wait(trainer.client), PS_NOT_FOUND, "later");
    CHECK_OK(ps_close(observer.client));
    leave(trainer);
}

TEST(a_run_rolls_back_to_the_same_checkpoint_as_often_as_a_shard_crashes)
{
    g_autoptr(PsSite) site = site_start(3);
    Trainer trainers[2] = {join(site, 0, 2), join(site, 1, 2)};
    train(trainers, 2, 3);
    take_checkpoint(trainers[0].client, NULL);
    for (unsigned crashed = 0; crashed < 3; crashed++) {
        train(trainers, 2, 2);
        site_crash(site, crashed);
        float rows[N_ROWS];
        for (int rank = 0; rank < 2; rank++)
            CHECK_FAILS(try_read(trainers[rank], rows), PS_RESTARTED, "step 3");
        for (int rank = 0; rank < 2; rank++) {
            CHECK_OK(ps_recover(trainers[rank].client, PS_ROLL_BACK));
            CHECK_INT(ps_steps(trainers[rank].client), 3);
            check_counts(trainers[rank], 6, 6);
        }
    }
    leave(trainers[0]);
    leave(trainers[1]);
}

TEST(a_roll_back_after_a_restore_also_drops_what_an_observer_wrote_since)
{
    g_autoptr(PsSite) site = site_start(2);
    leave(train_past_a_checkpoint(site));
    PSCTL(site, "restore");
    Trainer observer = join(site, 0, 0);
    g_autofree int64_t *ids = ids_from(0, N_ROWS);
    g_autofree float *ones = filled(N_ROWS, 1);
    ps_send_rows(observer.table, ids, N_ROWS, ones, NULL);
    CHECK_OK(ps_wait(observer.client));
    CHECK_OK(ps_close(observer.client));

    Trainer trainer = join(site, 0, 1);
    site_crash(site, 1);
    CHECK_FAILS(try_step(trainer), PS_RESTARTED, "step 3");
    CHECK_OK(ps_recover(trainer.client, PS_ROLL_BACK));
    check_counts(trainer, 3, 3);
    leave(trainer);
}

TEST(a_trainer_that_chooses_differently_is_refused_and_both_can_choose_again)
{
    g_autoptr(PsSite) site = site_start(2);
    Trainer trainers[2] = {join(site, 0, 2), join(site, 1, 2)};
    train(trainers, 2, 1);
    take_checkpoint(trainers[0].client, NULL);
    train(trainers, 2, 1);
    site_crash(site, 1);
    float rows[N_ROWS];
    for (int rank = 0; rank < 2; rank++)
        CHECK_FAILS(try_read(trainers[rank], rows), PS_RESTARTED, "");
    CHECK_OK(ps_recover(trainers[0].client, PS_ROLL_BACK));
    CHECK_FAILS(ps_recover(trainers[1].client, PS_CONTINUE), PS_CONFLICT, "chosen to roll back");
    PsStatus status = PS_OK;
    while (status == PS_OK) /* its second step waits until the other has left */
        status = try_step(trainers[0]);
    CHECK_INT(status, PS_TRAINER_LOST);
    for (int rank = 0; rank < 2; rank++)
        CHECK_OK(ps_recover(trainers[rank].client, PS_ROLL_BACK));
    train(trainers, 2, 1);
    check_counts(trainers[1], 4, 4);
    leave(trainers[0]);
    leave(trainers[1]);
}
