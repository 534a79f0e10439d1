#include "server/frontend/frames/transfer.h"

static Ps__V1__CheckpointInfo message_of_info(PsCheckpointInfo *info)
{
    Ps__V1__CheckpointInfo message = PS__V1__CHECKPOINT_INFO__INIT;
    message.id = info->id;
    message.name = info->name;
    message.step = info->step;
    message.time = info->time;
    message.parent = info->parent;
    message.bytes = info->bytes;
    message.state = (Ps__V1__CheckpointInfo__State)info->state;
    message.abandoned = info->abandoned;
    message.damaged = !info->readable;
    message.adopted = info->adopted;
    return message;
}

PsStatus transfer_serve_checkpoint(const PsEngine *engine, PsSession *session, PsRole role, int64_t step,
                                   const Ps__V1__CheckpointRequest *message, GBytes **replyp, PsError *error)
{
    PsCheckpointRequest request = {
        (PsPhase)message->phase, message->ticket,    message->name,    message->id,
        message->step,           message->committed, message->discard, message->mixed};
    PsRole needed = request.phase == PHASE_LIST                                   ? ROLE_READ
                    : request.phase <= PHASE_ABORT || request.phase == PHASE_HOLD ? ROLE_TRAIN
                                                                                  : ROLE_ADMIN;
    TRY(role_check(role, needed, needed == ROLE_ADMIN ? "restore or drop" : "checkpoint", error));
    g_autoptr(GArray) listing = NULL;
    TRY(session_checkpoint(session, step, &request, &listing, error));

    Ps__V1__CheckpointReply reply = PS__V1__CHECKPOINT_REPLY__INIT;
    reply.id = request.id;
    reply.step = request.step;
    reply.committed = request.committed;
    reply.loaded = request.loaded;
    reply.has_restarted = engine->was_claimed;
    reply.keeps_checkpoints = engine->storage.directory != NULL;
    reply.n_checkpoints = listing ? listing->len : 0;
    g_autofree Ps__V1__CheckpointInfo *infos = g_new(Ps__V1__CheckpointInfo, reply.n_checkpoints);
    g_autofree Ps__V1__CheckpointInfo **pointers = reply.checkpoints =
        g_new(Ps__V1__CheckpointInfo *, reply.n_checkpoints);
    for (size_t i = 0; i < reply.n_checkpoints; i++) {
        infos[i] = message_of_info(&g_array_index(listing, PsCheckpointInfo, i));
        pointers[i] = &infos[i];
    }
    *replyp = message_pack(&reply);
    return PS_OK;
}

PsStatus transfer_checkpoint(PsOperation *operation, const void *message, PsError *error)
{
    g_autoptr(GBytes) reply = NULL;
    TRY(transfer_serve_checkpoint(operation->clients->engine, operation->peer->session, operation->role,
                                  operation->record->step, message, &reply, error));
    return operation_answer_packed(operation, reply, error);
}

PsStatus transfer_fetch(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Fetch *request = message;
    operation->answer_size = FRAME_MAX_PAYLOAD;
    return session_fetch(operation->peer->session, request->id, request->manifest, request->offset,
                         operation->answer, &operation->answer_size, error);
}

PsStatus transfer_load(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Batch *request = message;
    if (!request->removes && !request->values.len)
        return error_set(error, PS_INVALID, "a batch has values, or removes rows");
    if (request->plane >= MAX_PLANES || (request->n_updates && request->n_updates != request->n_keys))
        return error_set(error, PS_INVALID,
                         "a batch has a plane below %d, and an update count for all keys or none",
                         MAX_PLANES);
    PsBatch batch = {request->n_keys, request->keys, request->updates, .removes = request->removes};
    batch.sizes[request->plane] = request->values.len;
    batch.planes[request->plane] = request->values.data;
    return session_load(operation->peer->session, operation->record->variable, &batch, error);
}

PsStatus transfer_scan(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Scan *request = message;
    g_autofree PsBatch *batch = NULL;
    Ps__V1__Batch answer = PS__V1__BATCH__INIT;
    answer.next = request->position;
    TRY(session_scan(operation->peer->session, operation->record->variable, &answer.next,
                     request->limit ?: SIZE_MAX, &batch, error));
    answer.keys = batch->keys;
    answer.n_keys = batch->n_keys;
    answer.values = (ProtobufCBinaryData){request->keys_only ? 0 : batch->sizes[0], batch->planes[0]};
    return operation_answer(operation, &answer, error);
}

PsStatus transfer_replace(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Replace *request = message;
    if (request->phase == PS__V1__REPLACE__PHASE__PHASE_BEGIN)
        return session_begin_replacing(operation->peer->session, request->identity, error);
    bool has_state = request->phase == PS__V1__REPLACE__PHASE__PHASE_STATE;
    g_autoptr(GBytes) state = has_state ? g_bytes_new(request->state.data, request->state.len) : NULL;
    return session_replace(operation->peer->session, request->rank, state, request->step, error);
}
