#include "server/frontend/frames/versions.h"

#include "server/engine/sessions/returning.h"
#include "server/engine/sessions/serving.h"
#include "server/frontend/report.h"

PsStatus serve_pin(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Pin *request = message;
    if (request->releases) {
        serving_unpin(operation->remote->session, request->releases);
        return PS_OK;
    }
    PsVersionInfo version;
    TRY(serving_pin(operation->remote->session, &version, error));
    Ps__V1__Version answer = report_version(version, &operation->clients->engine->clock);
    return operation_answer(operation, &answer, error);
}

PsStatus serve_rebind(PsOperation *operation, const void *message, PsError *error)
{
    const Ps__V1__Rebind *request = message;
    return returning_rebind(operation->remote->session, operation->record->variable, request->name,
                            request->width, request->elements, (PsDtype)request->dtype, error);
}

PsStatus serve_follow(PsOperation *operation, const void *message, PsError *error)
{
    PsSession *session = operation->remote->session;
    TRY(serving_hold(session, ((const Ps__V1__Follow *)message)->holds, error));
    LOCK(job_mutex(session_job(session)));
    Ps__V1__Version version;
    Ps__V1__Following answer = report_following(session_job(session), &version);
    return operation_answer(operation, &answer, error);
}
