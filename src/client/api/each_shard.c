#include "client/api/each_shard.h"

void each_shard_clear(PsShardAnswers *answers)
{
    g_clear_pointer(&answers->messages, g_ptr_array_unref);
    g_clear_pointer(&answers->failures, g_free);
}

static PsStatus ask(PsClient *client, const PsHold *hold, PsOp op, const void *request,
                    const ProtobufCMessageDescriptor *type, const bool *skipped, PsShardAnswers *answers,
                    PsError *error)
{
    uint32_t n_shards = client->n_shards;
    *answers = (PsShardAnswers){g_ptr_array_new_with_free_func(message_free), g_new0(PsError, n_shards)};
    g_ptr_array_set_size(answers->messages, (int)n_shards);
    g_autofree PsPendingAsk *pending = g_new0(PsPendingAsk, n_shards);
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (!skipped || !skipped[shard])
            client_ask_begin(client, call_new_control(op, shard, shard + 1, request), &pending[shard],
                             &answers->failures[shard]);
    }
    PsStatus status = PS_OK;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        PsError *failure = &answers->failures[shard];
        if (pending[shard].future && hold)
            hold_await(hold, &pending[shard]);
        if (pending[shard].future)
            pending_ask_end_one(&pending[shard], shard, type, &answers->messages->pdata[shard], failure);
        if (failure->status == PS_MOVED || (status == PS_OK && failure->status != PS_OK))
            status = error_pass(error, failure);
    }
    return status;
}

PsStatus each_shard_ask(PsClient *client, PsOp op, const void *request,
                        const ProtobufCMessageDescriptor *type, const bool *skipped, PsShardAnswers *answers,
                        PsError *error)
{
    return ask(client, NULL, op, request, type, skipped, answers, error);
}

PsStatus each_shard_ask_held(const PsHold *hold, PsOp op, const void *request,
                             const ProtobufCMessageDescriptor *type, PsShardAnswers *answers, PsError *error)
{
    return ask(hold->client, hold, op, request, type, NULL, answers, error);
}
