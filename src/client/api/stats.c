/* The public functions that tell where a client stands. */
#include "client/api/client.h"

static bool is_usable(const PsClient *client)
{
    PsError error;
    return client_check(client, &error) == PS_OK;
}

int ps_rank(PsClient *client)
{
    return client && !client->config.observer ? client->rank : -1;
}

int ps_trainers(PsClient *client)
{
    return client ? (int)client->config.rules.n_trainers : 0;
}

int ps_shards(PsClient *client)
{
    return client ? (int)client->n_shards : 0;
}

int64_t ps_steps(PsClient *client)
{
    if (!is_usable(client))
        return 0;
    LOCK(&client->lock);
    return client->schedule.step;
}

static PsStatus read_progress(PsClient *client, int rank, PsProgress *progress, PsError *error)
{
    TRY(client_check(client, error));
    TRY(client_attach(client, false, error));
    PsCall *call = call_new_control(OP_PROGRESS, 0, 1, NULL);
    call->index = (uint32_t)rank;
    g_autoptr(GPtrArray) answers = NULL;
    TRY(client_ask(client, call, client_deadline(client), &ps__v1__progress__descriptor, &answers, error));

    const Ps__V1__Progress *answer = answers->pdata[0];
    PsProgress found = PS_PROGRESS_INIT;
    found.step = answer->step;
    found.state_size = MIN(answer->state.len, sizeof found.state);
    if (found.state_size)
        memcpy(found.state, answer->state.data, found.state_size);
    return config_write_struct(progress, &found, "PsProgress", error);
}

PsStatus ps_progress(PsClient *client, int rank, PsProgress *progress)
{
    PsError error;
    return api_return(read_progress(client, rank, progress, &error), &error);
}

static PsStatus read_stats(PsClient *client, PsStats *stats, PsError *error)
{
    TRY(client_check(client, error));
    LOCK(&client->lock);
    const PsPool *pool = &client->pool;
    PsStats found = {sizeof found,
                     client->n_outstanding,
                     pool->size,
                     pool->size - MIN(pool->n_busy, pool->size),
                     g_hash_table_size(client->mail.outbox.calls),
                     client->mail.handlers.n_served,
                     client->mail.handlers.n_deferred};
    return config_write_struct(stats, &found, "PsStats", error);
}

PsStatus ps_stats(PsClient *client, PsStats *stats)
{
    PsError error;
    return api_return(read_stats(client, stats, &error), &error);
}

static PsStatus read_shard_stats(PsClient *client, int shard, PsShardStats *stats, PsError *error)
{
    TRY(client_check(client, error));
    if ((uint32_t)shard >= client->n_shards)
        return error_set(error, PS_INVALID, "there is no shard %d among %u", shard, client->n_shards);
    LOCK(&client->lock);
    return config_write_struct(stats, &client->schedule.stats[shard], "PsShardStats", error);
}

PsStatus ps_shard_stats(PsClient *client, int shard, PsShardStats *stats)
{
    PsError error;
    return api_return(read_shard_stats(client, shard, stats, &error), &error);
}
