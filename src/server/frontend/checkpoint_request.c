#include "server/frontend/checkpoint_request.h"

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

PsStatus checkpoint_request_serve(PsCheckpoints *checkpoints, PsSession *session, PsRole role, int64_t step,
                                  const Ps__V1__CheckpointRequest *message, GBytes **replyp, PsError *error)
{
    PsCheckpointRequest request = {
        .phase = (PsPhase)message->phase,
        .ticket = message->ticket,
        .name = message->name,
        .id = message->id,
        .step = message->step,
        .committed = message->committed,
        .discard = message->discard,
        .mixed = message->mixed,
    };
    PsRole needed = request.phase == PHASE_LIST                                   ? ROLE_READ
                    : request.phase <= PHASE_ABORT || request.phase == PHASE_HOLD ? ROLE_TRAIN
                                                                                  : ROLE_ADMIN;
    TRY(role_check(role, needed, needed == ROLE_ADMIN ? "restore or drop" : "checkpoint", error));
    g_autoptr(GArray) listing = NULL;
    TRY(session_checkpoint(session, checkpoints, step, &request, &listing, error));

    Ps__V1__CheckpointReply reply = PS__V1__CHECKPOINT_REPLY__INIT;
    reply.id = request.id;
    reply.step = request.step;
    reply.committed = request.committed;
    reply.loaded = request.loaded;
    reply.rewritings = request.n_rewritings;
    reply.has_restarted = checkpoints_was_claimed(checkpoints);
    reply.keeps_checkpoints = checkpoints_settings(checkpoints)->directory != NULL;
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
