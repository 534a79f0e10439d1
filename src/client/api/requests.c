/* The public functions that set handlers and answer their requests. */
#include "client/api/client.h"

static PsStatus set_message_handler(PsClient *client, PsMessageHandler handler, void *userdata,
                                    PsError *error)
{
    TRY(client_check(client, error));
    LOCK(&client->runtime.lock);
    if (handler)
        TRY(task_set_check_open(&client->mail.tasks, "a handler", error));
    messages_set_handler(client->mail.messages, handler, userdata);
    return PS_OK;
}

PsStatus ps_on_message(PsClient *client, PsMessageHandler handler, void *userdata)
{
    PsError error;
    return api_return(set_message_handler(client, handler, userdata, &error), &error);
}

static PsStatus set_call_handler(PsClient *client, const char *name, PsCallHandler handler, void *userdata,
                                 PsError *error)
{
    TRY(client_check(client, error));
    TRY(text_check_name("handler", name, error));
    LOCK(&client->runtime.lock);
    if (handler)
        TRY(task_set_check_open(&client->mail.tasks, "a handler", error));
    handlers_set(client->mail.handlers, name, handler, userdata);
    return PS_OK;
}

PsStatus ps_on_call(PsClient *client, const char *name, PsCallHandler handler, void *userdata)
{
    PsError error;
    return api_return(set_call_handler(client, name, handler, userdata, &error), &error);
}

/* Refuses the request if there is a `reason`, or if the results cannot be sent. */
static PsStatus respond(PsRequest *request, const PsParcel *results, const char *reason, PsError *error)
{
    REQUIRE(request);
    TRY(runtime_check_process(error));
    PsBody body = {0};
    PsStatus status = reason ? PS_OK : body_of_parcel(&body, results, false, error) ?: body_detach(&body, error);
    if (status != PS_OK) {
        error_prefix(error, "the handler's results");
        reason = error->message;
        body_clear(&body);
    }
    if (reason)
        body_of_text(&body, reason);
    request_answer(request, reason ? PS_HANDLER_FAILED : PS_OK, &body);
    return status;
}

PsStatus ps_answer(PsRequest *request, const PsParcel *results)
{
    PsError error;
    return api_return(respond(request, results, NULL, &error), &error);
}

PsStatus ps_refuse(PsRequest *request, const char *reason)
{
    PsError error;
    return api_return(respond(request, NULL, reason && *reason ? reason : "its handler refused it", &error),
                      &error);
}
