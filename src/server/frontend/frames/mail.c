#include "server/frontend/frames/mail.h"

#include "server/engine/sessions/mail.h"

static uint64_t mail_id_of(const PsOperation *operation)
{
    return (uint64_t)operation->record->step;
}

static PsStatus answer_roster(void *object, const PsRun *run, PsError *error)
{
    PsOperation *operation = object;
    g_autoptr(GPtrArray) members = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t rank = 0; run && rank < run_n_members(run); rank++) {
        const PsMember *member = run_member(run, rank);
        if (member->state == MEMBER_VACANT || member->version <= operation->record->step)
            continue;
        Ps__V1__Member message = PS__V1__MEMBER__INIT;
        message.rank = rank;
        message.state = (Ps__V1__Member__State)member->state;
        message.name = (char *)member->name;
        g_ptr_array_add(members, g_memdup2(&message, sizeof message));
    }
    Ps__V1__Roster answer = PS__V1__ROSTER__INIT;
    answer.version = run ? run_version(run) : 0;
    answer.members = (Ps__V1__Member **)members->pdata;
    answer.n_members = members->len;
    return operation_answer(operation, &answer, error);
}

PsStatus serve_members(PsOperation *operation, const void *unused, PsError *error)
{
    return session_members(operation->remote->session, operation->record->step, operation->record->index != 0,
                           answer_roster, operation, error);
}

static PsEnvelope envelope_of(const Ps__V1__Parcel *parcel)
{
    return (PsEnvelope){.kind = (PsParcelKind)parcel->kind,
                        .to = parcel->rank,
                        .key = parcel->key,
                        .step = parcel->step,
                        .call = parcel->call,
                        .status = parcel->status,
                        .size = parcel->size,
                        .body = parcel->body.data};
}

PsStatus serve_post(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Parcel *parcel = message;
    if (parcel->body.len != (parcel->size <= SMALL_BODY ? parcel->size : 0))
        return error_set(error, PS_PROTOCOL, "a parcel of %" PRIu64 " bytes cannot come with %zu",
                         parcel->size, parcel->body.len);
    return session_post(operation->remote->session, mail_id_of(operation), envelope_of(parcel), parcel->name,
                        error);
}

PsStatus serve_post_block(PsOperation *operation, const void *unused, PsError *error)
{
    return session_post_block(operation->remote->session, mail_id_of(operation), operation->record->index,
                              operation->payload, operation->record->size, error);
}

static PsStatus answer_delivery(void *operation, const GQueue *envelopes, PsError *error)
{
    g_autoptr(GPtrArray) parcels = g_ptr_array_new_with_free_func(g_free);
    for (const GList *node = envelopes->head; node; node = node->next) {
        const PsEnvelope *envelope = node->data;
        Ps__V1__Parcel parcel = PS__V1__PARCEL__INIT;
        parcel.kind = (Ps__V1__Parcel__Kind)envelope->kind;
        parcel.rank = envelope->from;
        parcel.name = (char *)envelope->sender;
        parcel.key = (char *)envelope->key;
        parcel.step = envelope->step;
        parcel.call = envelope->call;
        parcel.status = envelope->status;
        parcel.size = envelope->size;
        parcel.body = (ProtobufCBinaryData){envelope->body ? envelope->size : 0, (uint8_t *)envelope->body};
        g_ptr_array_add(parcels, g_memdup2(&parcel, sizeof parcel));
    }
    Ps__V1__Delivery answer = PS__V1__DELIVERY__INIT;
    answer.parcels = (Ps__V1__Parcel **)parcels->pdata;
    answer.n_parcels = parcels->len;
    return operation_answer(operation, &answer, error);
}

PsStatus serve_take(PsOperation *operation, const void *message, PsError *error)
{
    return session_take(operation->remote->session, mail_id_of(operation), envelope_of(message),
                        answer_delivery, operation, error);
}

PsStatus serve_take_block(PsOperation *operation, const void *unused, PsError *error)
{
    return session_take_block(operation->remote->session, mail_id_of(operation), operation->record->index,
                              operation->answer, &operation->answer_size, error);
}

PsStatus serve_release(PsOperation *operation, const void *unused, PsError *error)
{
    return session_release(operation->remote->session, mail_id_of(operation), operation->record->index != 0,
                           error);
}

PsStatus serve_abort_step(PsOperation *operation, const void *message, PsError *error)
{
    return session_abort_step(operation->remote->session, operation->record->step,
                              ((const Ps__V1__AbortStep *)message)->reason, error);
}

PsStatus serve_collect(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Collect *request = message;
    PsShare share = {request->joins ? SERIES_JOIN : SERIES_COLLECTIVE,
                     operation->record->step,
                     {request->kind, (PsDtype)request->dtype, request->count, request->root},
                     request->values.data,
                     request->values.len};
    return session_collect(operation->remote->session, &share, operation->answer, &operation->answer_size,
                           error);
}

PsStatus serve_flush(PsOperation *operation, const void *unused, PsError *error)
{
    return PS_OK;
}
