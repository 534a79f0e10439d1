#include "client/api/each_shard.h"

void each_shard_clear(PsShardAnswers *answers)
{
    g_clear_pointer(&answers->messages, g_ptr_array_unref);
    g_clear_pointer(&answers->failures, g_free);
}

PsStatus each_shard_ask(PsClient *client, PsOp op, const void *request,
                        const ProtobufCMessageDescriptor *type, const bool *skipped, PsShardAnswers *answers,
                        PsError *error)
{
    uint32_t n_shards = client->n_shards;
    *answers = (PsShardAnswers){g_ptr_array_new_with_free_func(message_free), g_new0(PsError, n_shards)};
    g_ptr_array_set_size(answers->messages, (int)n_shards);
    g_autofree PsPendingAsk *pending = g_new0(PsPendingAsk, n_shards);
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        if (skipped && skipped[shard])
            continue;
        PsCall *call = call_new_control(op, shard, shard + 1, request);
        call->unordered = true;
        client_ask_begin(client, call, client_deadline(client), &pending[shard], &answers->failures[shard]);
    }
    PsStatus status = PS_OK;
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        g_autoptr(GPtrArray) heard = NULL;
        PsError *failure = &answers->failures[shard];
        if (pending[shard].packed && client_ask_end(client, &pending[shard], type, &heard, failure) == PS_OK)
            answers->messages->pdata[shard] = g_steal_pointer(&heard->pdata[shard]);
        if (status == PS_OK && failure->status != PS_OK)
            status = (*error = *failure).status;
    }
    return status;
}
