/* A shard that is killed and started again with no data directory, and so comes back empty. */
#include <signal.h>

#include "faults/trainer.h"

static void restart(PsCluster *cluster, unsigned shard)
{
    daemon_stop(&cluster->shards[shard], SIGKILL);
    cluster_restart(cluster, shard, NULL);
}

static PsTrainer train_alone(const PsCluster *cluster)
{
    PsTrainer trainer = trainer_join(cluster_options(cluster, 0, 1));
    for (int step = 1; step <= 3; step++)
        CHECK_OK(trainer_step(&trainer, 1));
    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    return trainer;
}

TEST(every_call_after_a_restart_names_the_shard_and_its_step)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainer = train_alone(cluster);
    restart(cluster, 1);
    g_autofree char *where = g_strconcat("shard 1 at ", cluster->addresses[1], NULL);
    CHECK_FAILS(trainer_step(&trainer, 1), PS_RESTARTED, where);
    CHECK_CONTAINS(ps_error_message(), "step 0");
    CHECK_FAILS(trainer_fetch(&trainer, 0), PS_RESTARTED, where);
    PsVariable *other = NULL;
    CHECK_FAILS(ps_declare_table(trainer.client, "other", 1, NULL, &other), PS_RESTARTED, where);
    CHECK_FAILS(ps_complete(trainer.client), PS_RESTARTED, where);
    CHECK_OK(ps_close(trainer.client));
}

TEST(a_call_that_waits_during_a_restart_is_not_resent_to_the_new_server)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsTrainer trainer = trainer_join(cluster_options(cluster, 0, 2));
    CHECK_OK(trainer_step(&trainer, 1));
    PsFuture *fetch = trainer_start_fetch(&trainer);
    restart(cluster, 0);
    CHECK_FAILS(outcome_of(fetch), PS_RESTARTED, "shard 0");
    CHECK_INT(stats_of(trainer.client, 0).resends, 0);
    CHECK_OK(ps_close(trainer.client));
}

TEST(handles_stay_valid_when_trainers_recover_from_a_restart_of_all_shards)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsTrainer trainers[2];
    for (int rank = 0; rank < 2; rank++) {
        trainers[rank] = trainer_join(cluster_options(cluster, rank, 2));
        CHECK_OK(trainer_step(&trainers[rank], 100));
    }
    restart(cluster, 0);
    restart(cluster, 1);
    for (int rank = 0; rank < 2; rank++) {
        CHECK_FAILS(trainer_fetch(&trainers[rank], 0), PS_RESTARTED, "restarted");
        CHECK_OK(ps_recover(trainers[rank].client, PS_CONTINUE));
        CHECK_INT(ps_steps(trainers[rank].client), 0);
        CHECK_FAILS(trainer_fetch(&trainers[rank], 0), PS_NOT_FOUND, "'w'");
    }
    for (int rank = 0; rank < 2; rank++) {
        CHECK(declare_table(trainers[rank].client, "w", 1, "add") == trainers[rank].w);
        CHECK_OK(trainer_step(&trainers[rank], 1));
    }
    for (int rank = 0; rank < 2; rank++) {
        CHECK_NEAR(trainer_read(&trainers[rank]), 2, 0);
        trainer_finish(&trainers[rank]);
    }
}

TEST(an_observer_notices_a_restart_and_its_handle_finds_the_variable_declared_anew)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autoptr(PsRelay) relay = relay_to(cluster, 0, "grpc");
    PsTrainer observer = trainer_join_through(cluster_options(cluster, 0, 0), &relay, 1);
    relay_set_mode(relay, RELAY_CLOSED);
    restart(cluster, 0);
    PsTrainer trainer = train_alone(cluster);
    relay_set_mode(relay, RELAY_OPEN);
    CHECK_FAILS(trainer_send(&observer, 100), PS_RESTARTED, "step 3");
    CHECK_OK(ps_recover(observer.client, PS_CONTINUE));
    CHECK_NEAR(trainer_read(&observer), 3, 0);
    CHECK_OK(ps_close(observer.client));
    trainer_finish(&trainer);
}

TEST(nobody_connects_to_an_empty_shard_beside_trained_ones)
{
    for (unsigned empty = 0; empty < 3; empty++) {
        g_autoptr(PsCluster) cluster = cluster_start(3, NULL);
        PsTrainer trainer = train_alone(cluster);
        trainer_finish(&trainer);
        restart(cluster, empty);
        g_autofree char *words =
            g_strdup_printf("shard %u at %s has nothing of job 'default'", empty, cluster->addresses[empty]);
        const int sizes[] = {1, 0, 2, 1}; /* a refusal leaves nothing behind that changes the next one */
        for (size_t i = 0; i < G_N_ELEMENTS(sizes); i++) {
            PsOptions options = cluster_options(cluster, 0, sizes[i]);
            PsClient *client = NULL;
            CHECK_FAILS(ps_connect(&options, &client), PS_CONFLICT, words);
        }
    }
}

TEST(recovering_onto_an_empty_shard_fails_until_all_shards_start_afresh)
{
    for (unsigned empty = 0; empty < 2; empty++) {
        g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
        PsTrainer trainer = train_alone(cluster);
        restart(cluster, empty);
        g_autofree char *words = g_strdup_printf("shard %u at %s", empty, cluster->addresses[empty]);
        CHECK_FAILS(trainer_fetch(&trainer, 0), PS_RESTARTED, words);
        CHECK_FAILS(ps_recover(trainer.client, PS_CONTINUE), PS_CONFLICT, words);
        CHECK_FAILS(trainer_fetch(&trainer, 0), PS_CONFLICT, "has nothing of job");

        restart(cluster, !empty);
        CHECK_OK(ps_recover(trainer.client, PS_CONTINUE));
        trainer_declare(&trainer);
        CHECK_OK(trainer_step(&trainer, 5));
        CHECK_NEAR(trainer_read(&trainer), 5, 0);
        trainer_finish(&trainer);
    }
}

TEST(shards_of_jobs_that_were_trained_apart_are_refused)
{
    g_autoptr(PsCluster) one = cluster_start(2, NULL);
    g_autoptr(PsCluster) other = cluster_start(2, NULL);
    PsTrainer trainers[] = {train_alone(one), train_alone(other)};
    trainer_finish(&trainers[0]);
    trainer_finish(&trainers[1]);
    g_autofree char *mixed = g_strjoin(",", one->addresses[0], other->addresses[1], NULL);
    PsOptions options = cluster_options(one, 0, 1);
    options.servers = mixed;
    PsClient *client = NULL;
    CHECK_FAILS(ps_connect(&options, &client), PS_CONFLICT, "created apart");
    CHECK_CONTAINS(ps_error_message(), one->addresses[0]);
}
