#include "client/api/client.h"

typedef struct {
    PsCallHandler function;
    void *userdata;
} PsRegistration;

struct PsRequest {
    PsMail *mail;
    uint64_t opening; /* of the mail; after a recovery, nobody waits for the answer */
    PsArrival *call;
    bool answered, returned;
    PsChore chore;
    GList node;
};

void handlers_init(PsHandlers *handlers)
{
    *handlers = (PsHandlers){.on_call = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free)};
}

static void free_request(PsRequest *request)
{
    queue_unlink(&request->mail->handlers.requests, &request->node);
    arrival_free(request->call);
    g_free(request);
}

void handlers_clear(PsHandlers *handlers)
{
    while (handlers->requests.length)
        free_request(queue_first(&handlers->requests));
    g_hash_table_unref(handlers->on_call);
}

static PsArrival *take_early(PsHandlers *handlers, GList *node)
{
    handlers->backlog -= arrival_weight(node->data);
    return queue_unlink(&handlers->early, node);
}

void handlers_empty(PsMail *mail)
{
    QUEUE_EACH (node, &mail->handlers.early)
        arrival_free(take_early(&mail->handlers, node));
    mail->handlers.n_deferred = 0;
    QUEUE_EACH (node, &mail->handlers.requests) {
        PsRequest *request = node->data;
        mail->handlers.n_served -= request->opening && !request->answered;
        request->opening = 0;
    }
}

/* ---- Messages ---- */

static void read_messages(void *object)
{
    PsMail *mail = object;
    PsHandlers *handlers = &mail->handlers;
    while (handlers->on_message && mail->inbox.messages.length) {
        bool was_full = mail->inbox.backlog >= INBOX_BACKLOG;
        g_autoptr(PsArrival) message = inbox_shift(&mail->inbox);
        PsMessageHandler function = handlers->on_message;
        void *userdata = handlers->message_userdata;
        if (was_full)
            driver_hurry(&mail->client->driver);
        if (message->failure) {
            client_note_failure(mail->client, message->failure);
            continue;
        }
        pthread_mutex_unlock(&mail->client->lock);
        function(&message->parcel, userdata);
        pthread_mutex_lock(&mail->client->lock);
    }
    handlers->reads_messages = false;
    mail->n_busy--;
    mail_notify(mail);
}

static PsStatus set_message_handler(PsClient *client, PsMessageHandler handler, void *userdata,
                                    PsError *error)
{
    TRY(client_check(client, error));
    LOCK(&client->lock);
    PsMail *mail = &client->mail;
    if (handler)
        TRY(mail_check_open(mail, "a handler", error));
    mail->handlers.on_message = handler;
    mail->handlers.message_userdata = userdata;
    mail->in_use = true;
    driver_hurry(&mail->client->driver);
    return PS_OK;
}

PsStatus ps_on_message(PsClient *client, PsMessageHandler handler, void *userdata)
{
    PsError error;
    return api_return(set_message_handler(client, handler, userdata, &error), &error);
}

/* ---- Calls ---- */

static bool is_awaited(const PsRequest *request)
{
    return request->opening == request->mail->n_openings && mail_is_open(request->mail);
}

/* Takes over the body. */
static void answer(PsRequest *request, PsStatus status, PsBody *body)
{
    PsMail *mail = request->mail;
    if (is_awaited(request))
        outbox_answer(mail, request->call, status, body);
    body_clear(body);
    request->answered = true;
    mail->handlers.n_served -= request->opening != 0;
    mail->handlers.n_deferred -= request->opening && request->returned;
    if (request->returned)
        free_request(request);
    driver_hurry(&mail->client->driver);
}

static char *describe_unknown(const PsMail *mail, const PsArrival *call)
{
    g_autofree char *who = peer_describe((uint32_t)mail->client->rank, mail->roster.name);
    return g_strdup_printf("%s has no handler '%s'", who, call->envelope.key);
}

static void serve(void *object)
{
    PsRequest *request = object;
    PsMail *mail = request->mail;
    PsHandlers *handlers = &mail->handlers;
    bool was_full = handlers->backlog >= INBOX_BACKLOG;
    handlers->backlog -= arrival_weight(request->call);
    if (was_full)
        driver_hurry(&mail->client->driver);
    const PsRegistration *found = g_hash_table_lookup(handlers->on_call, request->call->envelope.key);
    if (found && is_awaited(request)) {
        PsRegistration handler = *found;
        pthread_mutex_unlock(&mail->client->lock);
        handler.function(request, &request->call->parcel, handler.userdata);
        pthread_mutex_lock(&mail->client->lock);
    } else {
        g_autofree char *reason = describe_unknown(mail, request->call);
        PsBody body;
        body_of_text(&body, reason);
        answer(request, PS_NOT_FOUND, &body);
    }
    request->returned = true;
    if (request->answered)
        free_request(request);
    else
        handlers->n_deferred += request->opening != 0;
    mail->n_busy--;
    mail_notify(mail);
}

static void accept_call(PsMail *mail, PsArrival *call)
{
    PsRequest *request = g_new(PsRequest, 1);
    *request = (PsRequest){mail, mail->n_openings, call, .chore = {serve, request}};
    queue_append(&mail->handlers.requests, &request->node, request);
    mail->handlers.backlog += arrival_weight(call);
    mail->handlers.n_served++;
    mail->n_busy++;
    pool_push(&mail->client->pool, &request->chore);
}

void handlers_take_call(PsMail *mail, PsArrival *call)
{
    if (call->failure) {
        outbox_refuse(mail, call, call->failure->status, call->failure->message);
        arrival_free(call);
        return;
    }
    queue_append(&mail->handlers.early, &call->node, call);
    mail->handlers.backlog += arrival_weight(call);
}

PsTime handlers_advance(PsMail *mail, PsTime now)
{
    PsHandlers *handlers = &mail->handlers;
    if (handlers->on_message && mail->inbox.messages.length && !handlers->reads_messages) {
        handlers->reads_messages = true;
        handlers->message_chore = (PsChore){read_messages, mail};
        mail->n_busy++;
        pool_push(&mail->client->pool, &handlers->message_chore);
    }
    QUEUE_EACH (node, &handlers->early)
        if (now >= handlers->patient_until ||
            g_hash_table_contains(handlers->on_call, ((PsArrival *)node->data)->envelope.key))
            accept_call(mail, take_early(handlers, node));
    return handlers->early.length ? handlers->patient_until : NEVER;
}

static PsStatus set_call_handler(PsClient *client, const char *name, PsRegistration handler, PsError *error)
{
    TRY(client_check(client, error));
    TRY(text_check_name("handler", name, error));
    LOCK(&client->lock);
    PsMail *mail = &client->mail;
    if (!handler.function) {
        g_hash_table_remove(mail->handlers.on_call, name);
        return PS_OK;
    }
    TRY(mail_check_open(mail, "a handler", error));
    g_hash_table_insert(mail->handlers.on_call, g_strdup(name), g_memdup2(&handler, sizeof handler));
    mail->handlers.listens = mail->in_use = true;
    driver_hurry(&mail->client->driver);
    return PS_OK;
}

PsStatus ps_on_call(PsClient *client, const char *name, PsCallHandler handler, void *userdata)
{
    PsError error;
    return api_return(set_call_handler(client, name, (PsRegistration){handler, userdata}, &error), &error);
}

/* With a reason, it refuses. */
static PsStatus respond(PsRequest *request, const PsParcel *results, const char *reason, PsError *error)
{
    REQUIRE(request);
    PsClient *client = request->mail->client;
    TRY(client_check(client, error));
    PsBody body = {0};
    PsStatus status = reason ? PS_OK : body_of_parcel(&body, results, false, error) ?: body_detach(&body, error);
    if (status != PS_OK) {
        error_prefix(error, "the handler's results");
        reason = error->message;
        body_clear(&body);
    }
    if (reason)
        body_of_text(&body, reason);
    LOCK(&client->lock);
    answer(request, reason ? PS_HANDLER_FAILED : PS_OK, &body);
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
