#include "client/mail/one_call.h"

#include "common/wire/message.h"

void single_begin(PsErrand *errand)
{
    PsSingle *single = (PsSingle *)errand;
    errand_ask(errand, g_steal_pointer(&single->call), single->number);
}

void single_hear(PsErrand *errand, GBytes *answer, const PsError *failure)
{
    const PsSingle *single = (PsSingle *)errand;
    size_t size = answer ? g_bytes_get_size(answer) : 0;
    PsError error;
    if (!failure && size != single->size) {
        error_format(&error, PS_PROTOCOL, "%s was answered with %zu bytes", errand->what, size);
        failure = &error;
    }
    if (!failure && size)
        memcpy(single->values, g_bytes_get_data(answer, NULL), size);
    errand_end(errand, failure);
}

void single_end(PsErrand *errand, const PsError *error)
{
    g_clear_pointer(&((PsSingle *)errand)->call, call_free);
}

PsSingle *single_new(const PsErrandKind *kind, const char *what, PsCall *call)
{
    PsSingle *single = g_new(PsSingle, 1);
    *single = (PsSingle){{kind, g_strdup(what), .weight = call->weight}, call};
    return single;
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
