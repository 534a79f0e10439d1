#include "faults/trainer.h"

static const int64_t *ids(void)
{
    static int64_t all[N_COPIES];
    for (int i = 0; i < N_COPIES; i++)
        all[i] = i;
    return all;
}

void trainer_declare(PsTrainer *trainer)
{
    trainer->w = declare_table(trainer->client, "w", 1, "add");
}

PsTrainer trainer_join(PsOptions options)
{
    PsTrainer trainer = {0};
    CHECK_OK(ps_connect(&options, &trainer.client));
    trainer_declare(&trainer);
    return trainer;
}

PsTrainer trainer_join_through(PsOptions options, PsRelay *const *relays, unsigned n_relays)
{
    g_autoptr(GString) servers = g_string_new(NULL);
    for (unsigned i = 0; i < n_relays; i++)
        g_string_append_printf(servers, "%s%s", i ? "," : "", relay_address(relays[i]));
    options.servers = servers->str;
    options.transports = relay_transports(relays[0]);
    return trainer_join(options);
}

PsRelay *relay_to(const PsCluster *cluster, unsigned shard, const char *transports)
{
    int tcp_port = strstr(transports, "tcp") ? (int)status_number(cluster, shard, "tcp_port") : 0;
    return relay_start(cluster->addresses[shard], transports, tcp_port);
}

void trainer_finish(PsTrainer *trainer)
{
    CHECK_OK(ps_complete(trainer->client));
    CHECK_OK(ps_close(trainer->client));
}

static PsStatus contribute(PsTrainer *trainer, float gradient, bool step)
{
    float gradients[N_COPIES];
    for (int i = 0; i < N_COPIES; i++)
        gradients[i] = gradient;
    ps_send_rows(trainer->w, ids(), N_COPIES, gradients, NULL);
    if (step)
        ps_step(trainer->client, NULL);
    return ps_wait(trainer->client);
}

PsStatus trainer_send(PsTrainer *trainer, float gradient)
{
    return contribute(trainer, gradient, false);
}

PsStatus trainer_step(PsTrainer *trainer, float gradient)
{
    return contribute(trainer, gradient, true);
}

PsStatus trainer_fetch(PsTrainer *trainer, double timeout)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.timeout = timeout;
    ps_prefetch(trainer->w, ids(), N_COPIES, trainer->copies, &options);
    return ps_wait(trainer->client);
}

PsFuture *trainer_start_fetch(PsTrainer *trainer)
{
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    options.detached = true;
    CHECK_OK(ps_prefetch(trainer->w, ids(), N_COPIES, trainer->copies, &options));
    return future;
}

float trainer_value(const PsTrainer *trainer)
{
    for (int i = 1; i < N_COPIES; i++)
        CHECK_NEAR(trainer->copies[i], trainer->copies[0], 0);
    return trainer->copies[0];
}

float trainer_read(PsTrainer *trainer)
{
    CHECK_OK(trainer_fetch(trainer, 0));
    return trainer_value(trainer);
}

PsStatus outcome_of(PsFuture *future)
{
    PsStatus status = ps_future_wait(future, PS_FOREVER);
    ps_future_free(future);
    return status;
}

PsShardStats stats_of(PsClient *client, int shard)
{
    PsShardStats stats = PS_SHARD_STATS_INIT;
    CHECK_OK(ps_shard_stats(client, shard, &stats));
    return stats;
}

int64_t status_number(const PsCluster *cluster, unsigned shard, const char *name)
{
    const char *argv[] = {g_getenv("PSCTL"), "--servers", cluster->servers, "--json", "status", NULL};
    g_autofree char *output = NULL;
    int status = -1;
    CHECK(g_spawn_sync(NULL, (char **)argv, NULL, 0, NULL, NULL, &output, NULL, &status, NULL));
    CHECK_INT(status, 0);
    g_autofree char *address = g_strdup_printf("\"%s\"", cluster->addresses[shard]);
    g_autofree char *key = g_strdup_printf("\"%s\"", name);
    CHECK_CONTAINS(output, address);
    const char *part = strstr(output, address);
    CHECK_CONTAINS(part, key);
    return g_ascii_strtoll(strchr(strstr(part, key), ':') + 1, NULL, 10);
}
