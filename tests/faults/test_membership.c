/* Leases, losses, and joining. A relay that falls silent stands for a trainer's host that does. */
#include "faults/trainer.h"

static PsOptions elastic_options(const PsCluster *cluster, int rank, int n_trainers)
{
    PsOptions options = cluster_options(cluster, rank, n_trainers);
    options.elastic = 1;
    return options;
}

/* Two shards, and two trainers with one step of 1 + 10 behind them. Rank 1 goes through relays. */
typedef struct {
    PsCluster *cluster;
    PsRelay *relays[2];
    PsTrainer steady, shaky;
} PsScene;

static PsScene scene_start(bool elastic)
{
    PsScene scene = {cluster_start(2, NULL)};
    for (unsigned shard = 0; shard < 2; shard++)
        scene.relays[shard] = relay_to(scene.cluster, shard, "grpc");
    PsOptions options = cluster_options(scene.cluster, 0, 2);
    options.elastic = elastic;
    scene.steady = trainer_join(options);
    options.rank = 1;
    options.lease = SHORT_LEASE;
    scene.shaky = trainer_join_through(options, scene.relays, 2);
    CHECK_OK(trainer_step(&scene.steady, 1));
    CHECK_OK(trainer_step(&scene.shaky, 10));
    CHECK_NEAR(trainer_read(&scene.shaky), 11, 0);
    return scene;
}

static void scene_set_relays(PsScene *scene, PsRelayMode mode)
{
    for (unsigned shard = 0; shard < 2; shard++)
        relay_set_mode(scene->relays[shard], mode);
}

static void scene_finish(PsScene *scene)
{
    trainer_finish(&scene->steady);
    trainer_finish(&scene->shaky);
    for (unsigned shard = 0; shard < 2; shard++)
        relay_stop(scene->relays[shard]);
    cluster_stop(scene->cluster);
}

/* Both take a step, which has to be the given one and to end at the given value. */
static void scene_check_next_step(PsScene *scene, int64_t step, float value)
{
    CHECK_OK(trainer_step(&scene->steady, 1));
    CHECK_OK(trainer_step(&scene->shaky, 10));
    CHECK_NEAR(trainer_read(&scene->steady), value, 0);
    CHECK_NEAR(trainer_read(&scene->shaky), value, 0);
    CHECK_INT(ps_steps(scene->steady.client), step);
    CHECK_INT(ps_steps(scene->shaky.client), step);
}

TEST(a_long_computation_keeps_its_lease)
{
    PsScene scene = scene_start(false);
    g_usleep((gulong)(3 * SHORT_LEASE * SECOND));
    scene_check_next_step(&scene, 2, 22);
    scene_finish(&scene);
}

TEST(a_silent_trainer_fails_the_run_by_name_and_both_recover_without_the_unfinished_step)
{
    PsScene scene = scene_start(false);
    CHECK_OK(trainer_send(&scene.shaky, 5000));
    CHECK_OK(trainer_step(&scene.steady, 700));
    scene_set_relays(&scene, RELAY_SILENT);
    CHECK_FAILS(trainer_fetch(&scene.steady, 0), PS_TRAINER_LOST,
                "rank 1 was lost: it was silent for its lease of 1 s");
    CHECK_FAILS(trainer_step(&scene.steady, 1), PS_TRAINER_LOST, "rank 1 was lost");

    scene_set_relays(&scene, RELAY_OPEN);
    PsStatus status = trainer_fetch(&scene.shaky, 0); /* one shard may have heard it from rank 0 first */
    CHECK(status == PS_EXPELLED || status == PS_TRAINER_LOST);
    CHECK_OK(ps_recover(scene.steady.client, PS_CONTINUE));
    CHECK_OK(ps_recover(scene.shaky.client, PS_CONTINUE));
    scene_check_next_step(&scene, 2, 22);
    scene_finish(&scene);
}

TEST(an_elastic_run_goes_on_without_a_silent_trainer_who_is_told_and_rejoins)
{
    PsScene scene = scene_start(true);
    CHECK_OK(trainer_send(&scene.shaky, 5000));
    scene_set_relays(&scene, RELAY_SILENT);
    for (int step = 2; step <= 4; step++) {
        CHECK_OK(trainer_step(&scene.steady, 1));
        CHECK_NEAR(trainer_read(&scene.steady), 10 + step, 0);
    }

    scene_set_relays(&scene, RELAY_OPEN);
    CHECK_FAILS(trainer_step(&scene.shaky, 5000), PS_EXPELLED, "lease");
    CHECK_OK(ps_recover(scene.shaky.client, PS_CONTINUE));
    CHECK_INT(ps_rank(scene.shaky.client), 1);
    CHECK_INT(ps_steps(scene.shaky.client), 4);
    scene_check_next_step(&scene, 5, 25);
    scene_finish(&scene);
}

TEST(shards_agree_on_the_step_after_a_trainer_told_only_one_of_them)
{
    PsScene scene = scene_start(true);
    CHECK_OK(trainer_send(&scene.shaky, 0));
    relay_set_mode(scene.relays[1], RELAY_SILENT);
    CHECK_OK(ps_step(scene.shaky.client, NULL));
    for (int step = 2; step <= 4; step++) {
        CHECK_OK(trainer_step(&scene.steady, 1));
        if (step == 2) {
            AWAIT(status_number(scene.cluster, 0, "step") == 2);
            relay_set_mode(scene.relays[0], RELAY_SILENT);
        }
        CHECK_NEAR(trainer_read(&scene.steady), 10 + step, 0);
    }
    for (unsigned shard = 0; shard < 2; shard++)
        CHECK_INT(status_number(scene.cluster, shard, "step"), 4);

    scene_set_relays(&scene, RELAY_OPEN);
    CHECK_FAILS(ps_wait(scene.shaky.client), PS_EXPELLED, "lease");
    CHECK_OK(ps_recover(scene.shaky.client, PS_CONTINUE));
    scene_check_next_step(&scene, 5, 25);
    scene_finish(&scene);
}

TEST(a_trainer_expelled_by_one_shard_leaves_the_others)
{
    PsScene scene = scene_start(true);
    relay_set_mode(scene.relays[1], RELAY_SILENT);
    CHECK_OK(trainer_step(&scene.steady, 1));
    AWAIT(status_number(scene.cluster, 1, "step") == 2);
    relay_set_mode(scene.relays[1], RELAY_OPEN);
    CHECK_NEAR(trainer_read(&scene.steady), 12, 0);

    CHECK_FAILS(trainer_fetch(&scene.shaky, 0), PS_EXPELLED, "shard 1");
    CHECK_OK(ps_recover(scene.shaky.client, PS_CONTINUE));
    scene_check_next_step(&scene, 3, 23);
    scene_finish(&scene);
}

TEST(a_barrier_of_an_elastic_run_opens_when_the_missing_trainer_is_lost)
{
    PsScene scene = scene_start(true);
    scene_set_relays(&scene, RELAY_SILENT);
    ps_barrier(scene.steady.client, NULL);
    CHECK_OK(ps_wait(scene.steady.client));

    scene_set_relays(&scene, RELAY_OPEN);
    CHECK_FAILS(trainer_fetch(&scene.shaky, 0), PS_EXPELLED, "lease");
    CHECK_OK(ps_recover(scene.shaky.client, PS_CONTINUE));
    ps_barrier(scene.shaky.client, NULL);
    ps_barrier(scene.steady.client, NULL);
    CHECK_OK(ps_wait(scene.shaky.client));
    CHECK_OK(ps_wait(scene.steady.client));
    scene_finish(&scene);
}

TEST(a_replacement_that_comes_before_the_lease_has_lapsed_waits_for_the_rank)
{
    for (int elastic = 0; elastic <= 1; elastic++) {
        PsScene scene = scene_start(elastic);
        scene_set_relays(&scene, RELAY_CLOSED);
        CHECK_OK(ps_close(scene.shaky.client));
        PsOptions options = cluster_options(scene.cluster, 1, 2);
        options.elastic = elastic;
        scene.shaky = trainer_join(options);
        if (!elastic) {
            CHECK_FAILS(trainer_fetch(&scene.steady, 0), PS_TRAINER_LOST, "rank 1 was lost");
            CHECK_OK(ps_recover(scene.steady.client, PS_CONTINUE));
        }
        scene_check_next_step(&scene, 2, 22);
        scene_finish(&scene);
    }
}

TEST(a_recovered_run_does_not_wait_for_a_trainer_that_had_completed)
{
    for (int replacement_first = 0; replacement_first <= 1; replacement_first++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsTrainer trainers[3];
        for (int rank = 0; rank < 3; rank++)
            trainers[rank] = trainer_join(cluster_options(cluster, rank, 3));
        trainer_finish(&trainers[2]);
        CHECK_OK(ps_close(trainers[1].client));
        CHECK_FAILS(trainer_fetch(&trainers[0], 0), PS_TRAINER_LOST, "rank 1 was lost");

        if (replacement_first)
            trainers[1] = trainer_join(cluster_options(cluster, 1, 3));
        CHECK_OK(ps_recover(trainers[0].client, PS_CONTINUE));
        if (!replacement_first)
            trainers[1] = trainer_join(cluster_options(cluster, 1, 3));
        CHECK_OK(trainer_step(&trainers[0], 1));
        CHECK_OK(trainer_step(&trainers[1], 10));
        CHECK_OK(trainer_fetch(&trainers[0], 10));
        CHECK_NEAR(trainer_value(&trainers[0]), 11, 0);
        trainer_finish(&trainers[0]);
        trainer_finish(&trainers[1]);
    }
}

TEST(closing_without_completing_is_a_loss_at_once)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[2];
    for (int rank = 0; rank < 2; rank++) {
        PsOptions options = cluster_options(cluster, rank, 2);
        options.lease = 3600;
        trainers[rank] = trainer_join(options);
    }
    ps_barrier(trainers[0].client, NULL);
    CHECK_OK(ps_close(trainers[1].client));
    CHECK_FAILS(ps_wait(trainers[0].client), PS_TRAINER_LOST, "rank 1 was lost: it left without completing");
    CHECK_OK(ps_close(trainers[0].client));
}

TEST(a_trainer_that_never_comes_fails_the_run_at_the_join_timeout)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = cluster_options(cluster, 0, 2);
    options.join_timeout = 1.5;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    ps_barrier(client, NULL);
    CHECK_FAILS(ps_wait(client), PS_TRAINER_LOST,
                "rank 1 was lost: it did not connect within the join timeout of 1.5 s");
    CHECK_OK(ps_close(client));
}

TEST(an_elastic_run_starts_without_a_trainer_that_misses_the_join_timeout_and_admits_it_later)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsOptions options = elastic_options(cluster, 0, 2);
    options.join_timeout = 1;
    PsTrainer early = trainer_join(options);
    CHECK_OK(trainer_step(&early, 1));
    CHECK_NEAR(trainer_read(&early), 1, 0);

    PsTrainer late = trainer_join(elastic_options(cluster, 1, 2));
    CHECK_INT(ps_steps(late.client), 1);
    CHECK_OK(trainer_step(&early, 1));
    CHECK_OK(trainer_step(&late, 10));
    CHECK_NEAR(trainer_read(&early), 12, 0);
    trainer_finish(&early);
    trainer_finish(&late);
}

TEST(a_trainer_added_to_an_elastic_run_learns_the_step_and_is_waited_for)
{
    const char *modes[] = {"sync", "stale:0"};
    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsOptions options = elastic_options(cluster, 0, 1);
        options.mode = modes[i];
        PsTrainer first = trainer_join(options);
        for (int step = 1; step <= 3; step++)
            CHECK_OK(trainer_step(&first, 1));
        CHECK_NEAR(trainer_read(&first), 3, 0);

        options.rank = PS_ANY_RANK;
        PsTrainer added = trainer_join(options);
        CHECK_INT(ps_rank(added.client), 1);
        CHECK_INT(ps_steps(added.client), 3);
        CHECK_OK(trainer_step(&first, 1));
        PsFuture *fetch = trainer_start_fetch(&first);
        CHECK_FAILS(ps_future_wait(fetch, 0.2), PS_PENDING, "");
        CHECK_OK(trainer_step(&added, 10));
        CHECK_OK(outcome_of(fetch));
        CHECK_NEAR(trainer_value(&first), 14, 0);
        trainer_finish(&first);
        trainer_finish(&added);
    }
}

TEST(a_replacement_gets_the_lost_rank_and_the_state_that_it_committed)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer lost = trainer_join(elastic_options(cluster, 0, 2));
    PsTrainer other = trainer_join(elastic_options(cluster, 1, 2));
    PsCallOptions step = PS_CALL_OPTIONS_INIT;
    step.state = "line 17";
    step.state_size = sizeof "line 17";
    ps_step(lost.client, &step);
    CHECK_OK(trainer_step(&other, 1));
    CHECK_OK(ps_close(lost.client));
    CHECK_OK(trainer_step(&other, 1));

    PsTrainer replacement = trainer_join(elastic_options(cluster, PS_ANY_RANK, 2));
    CHECK_INT(ps_rank(replacement.client), 0);
    PsProgress progress = PS_PROGRESS_INIT;
    CHECK_OK(ps_progress(replacement.client, 0, &progress));
    CHECK_INT(progress.step, 2);
    CHECK_CONTAINS((const char *)progress.state, "line 17");
    trainer_finish(&replacement);
    trainer_finish(&other);
}

TEST(the_server_hands_out_the_free_ranks_and_then_refuses)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    const int asked[] = {1, PS_ANY_RANK, PS_ANY_RANK}, given[] = {1, 0, 2};
    PsTrainer trainers[3];
    PsOptions options = cluster_options(cluster, 0, 3);
    options.lease = SHORT_LEASE;
    for (int i = 0; i < 3; i++) {
        options.rank = asked[i];
        trainers[i] = trainer_join(options);
        CHECK_INT(ps_rank(trainers[i].client), given[i]);
    }
    PsClient *surplus = NULL;
    CHECK_FAILS(ps_connect(&options, &surplus), PS_CONFLICT, "every rank of the run under way is taken");
    options.rank = 2;
    CHECK_FAILS(ps_connect(&options, &surplus), PS_CONFLICT, "rank 2 is taken");

    for (int i = 0; i < 3; i++)
        CHECK_OK(trainer_step(&trainers[i], 1));
    CHECK_NEAR(trainer_read(&trainers[0]), 3, 0);
    for (int i = 0; i < 3; i++)
        trainer_finish(&trainers[i]);
}
