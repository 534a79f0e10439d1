#include "support/cluster.h"

#include <signal.h>

void cluster_restart(PsCluster *cluster, unsigned shard, const char *flag)
{
    g_autofree char *listen = g_strconcat("--listen=", cluster->addresses[shard] ?: "127.0.0.1:0", NULL);
    g_autofree char *number = g_strdup_printf("--shard=%u/%u", shard, cluster->n_shards);
    PsError error;
    if (daemon_start(&cluster->shards[shard],
                     (const char *[]){listen, number, "--log-level=warning", flag, NULL}, &error) != PS_OK)
        FAIL("%s", error.message);
    if (!cluster->addresses[shard])
        cluster->addresses[shard] = g_strdup(cluster->shards[shard].address);
}

PsCluster *cluster_start(unsigned n_shards, const char *flag)
{
    g_assert(n_shards < MAX_TEST_SHARDS);
    PsCluster *cluster = g_new0(PsCluster, 1);
    cluster->n_shards = n_shards;
    for (unsigned shard = 0; shard < n_shards; shard++)
        cluster_restart(cluster, shard, flag);
    cluster->servers = g_strjoinv(",", cluster->addresses);
    return cluster;
}

void cluster_stop(PsCluster *cluster)
{
    int worst = 0;
    for (unsigned shard = 0; shard < cluster->n_shards; shard++) {
        worst |= daemon_stop(&cluster->shards[shard], SIGTERM);
        g_free(cluster->addresses[shard]);
    }
    g_free(cluster->servers);
    g_free(cluster);
    CHECK_INT(worst, 0);
}

PsOptions cluster_options(const PsCluster *cluster, int rank, int n_trainers)
{
    PsOptions options = PS_OPTIONS_INIT;
    options.servers = cluster->servers;
    options.observer = n_trainers == 0;
    options.rank = rank;
    options.trainers = n_trainers;
    options.timeout = 60;
    return options;
}

PsClient *cluster_connect(const PsCluster *cluster, int rank, int n_trainers)
{
    PsOptions options = cluster_options(cluster, rank, n_trainers);
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

PsVariable *declare_vector(PsClient *client, const char *name, int64_t length, const char *optimizer)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = optimizer;
    PsVariable *variable = NULL;
    CHECK_OK(ps_declare_dense(client, name, &length, 1, &spec, &variable));
    return variable;
}

PsVariable *declare_table(PsClient *client, const char *name, size_t width, const char *optimizer)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = optimizer;
    PsVariable *variable = NULL;
    CHECK_OK(ps_declare_table(client, name, width, &spec, &variable));
    return variable;
}
