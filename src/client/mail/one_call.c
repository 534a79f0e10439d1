#include "client/mail/one_call.h"

#include "common/wire/message.h"

void one_call_begin(PsMailTask *task)
{
    PsOneCall *one = (PsOneCall *)task;
    task_ask(task, g_steal_pointer(&one->call), one->number);
}

void one_call_answered(PsMailTask *task, GBytes *answer, const PsError *failure)
{
    const PsOneCall *one = (PsOneCall *)task;
    size_t size = answer ? g_bytes_get_size(answer) : 0;
    PsError error;
    if (!failure && size != one->size) {
        error_format(&error, PS_PROTOCOL, "%s was answered with %zu bytes", task->what, size);
        failure = &error;
    }
    if (!failure && size)
        memcpy(one->values, g_bytes_get_data(answer, NULL), size);
    task_end(task, failure);
}

void one_call_end(PsMailTask *task, const PsError *error)
{
    g_clear_pointer(&((PsOneCall *)task)->call, call_free);
}

PsOneCall *one_call_new(const PsMailTaskKind *kind, const char *what, PsCall *call)
{
    PsOneCall *one = g_new(PsOneCall, 1);
    *one = (PsOneCall){
        .task = {.kind = kind, .what = g_strdup(what), .queued_size = call->queued_size},
        .call = call,
    };
    return one;
}

PsCall *call_new_share(const PsTerms *terms, const void *values, bool joins)
{
    Ps__V1__Collect message = PS__V1__COLLECT__INIT;
    message.kind = (Ps__V1__Collect__Kind)terms->kind;
    message.dtype = (Ps__V1__Dtype)terms->dtype;
    message.count = (uint32_t)terms->count;
    message.root = terms->root;
    message.values = (ProtobufCBinaryData){values ? terms_size(terms) : 0, (uint8_t *)values};
    message.joins = joins;
    return call_new_control(OP_COLLECT, 0, 1, &message);
}
