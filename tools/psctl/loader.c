#include "psctl/loader.h"

static PsStatus load(PsVariable *variable, uint32_t shard, const PsBatch *batch, PsError *error)
{
    Ps__V1__Batch message = PS__V1__BATCH__INIT;
    message.keys = batch->keys;
    message.n_keys = batch->n_keys;
    message.updates = batch->updates;
    message.n_updates = batch->updates ? batch->n_keys : 0;
    for (; message.plane < MAX_PLANES && batch->planes[message.plane]; message.plane++) {
        message.values = (ProtobufCBinaryData){batch->plane_size, batch->planes[message.plane]};
        PsCall *call = call_new_control(OP_LOAD, shard, shard + 1, &message);
        call->variable = variable;
        call->number = variable->number;
        TRY(client_run(variable->client, call, client_deadline(variable->client), error));
    }
    return PS_OK;
}

PsStatus loader_write(PsVariable *variable, const PsBatch *batch, PsError *error)
{
    uint32_t n_shards = variable->client->n_shards;
    if (!variable->width)
        return load(variable,
                    placement_of_block(hash_name(variable->name), (uint32_t)batch->keys[0], n_shards), batch,
                    error);

    size_t n_planes = 0, size = variable->width * sizeof(float);
    while (n_planes < MAX_PLANES && batch->planes[n_planes])
        n_planes++;
    g_autofree PsRowPlan *plan = NULL;
    TRY(row_plan_new(batch->keys, batch->n_keys, variable->width, n_shards, &plan, error));
    g_autofree PsBatch *share = batch_new(&variable->description->definition, n_planes);
    for (uint32_t shard = 0; shard < n_shards; shard++) {
        uint32_t first = plan->starts[shard], count = plan->starts[shard + 1] - first;
        PsBatch out = *share;
        out.n_keys = count;
        out.keys = plan->ids + first;
        out.updates = batch->updates ? share->updates : NULL;
        out.plane_size = count * size;
        for (uint32_t i = 0; batch->updates && i < count; i++)
            out.updates[i] = batch->updates[plan->position[first + i]];
        for (size_t plane = 0; plane < n_planes; plane++)
            row_plan_gather(plan, first, count, (const float *)batch->planes[plane], false,
                            (float *)out.planes[plane]);
        if (count)
            TRY(load(variable, shard, &out, error));
    }
    return PS_OK;
}
