#include "server/frontend/unary/methods.h"

const PsUnaryMethod *unary_find_method(const char *name)
{
    for (const PsUnaryMethod *method = unary_methods; method->name; method++)
        if (g_str_equal(method->name, name))
            return method;
    return NULL;
}

/* The requests share some fields by name. NULL if this one lacks it. */
static void *field_of(const ProtobufCMessage *request, const char *name)
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field_by_name(request->descriptor, name);
    return field ? G_STRUCT_MEMBER(void *, request, field->offset) : NULL;
}

PsStatus unary_admit(PsUnary *unary, const char *token, PsError *error)
{
    TRY(client_table_admit(unary->clients, token, &unary->role, error));
    if (unary->seat && unary->seat->is_trainer)
        TRY(role_check(unary->role, ROLE_TRAIN, "trainer", error));
    return role_check(unary->role, unary->method->role, unary->method->name, error);
}

PsStatus unary_read_request(PsUnary *unary, PsReader bytes, PsError *error)
{
    unary->request = intake_read(&unary->intake, unary->method->request, bytes, error);
    if (!unary->request)
        return error->status;
    if (field_of(unary->request, "trainer"))
        TRY(role_check(unary->role, ROLE_TRAIN, "trainer", error));
    return seats_take(unary->seats, field_of(unary->request, "job"), field_of(unary->request, "trainer"),
                      &unary->seat, error);
}

static PsStatus name_variable(const PsUnary *unary, PsError *error)
{
    const char *variable = unary->method->unattached ? NULL : field_of(unary->request, "name");
    return variable && text_check_name("variable", variable, &(PsError){0}) == PS_OK
               ? error_prefix(error, "variable '%s'", variable)
               : error->status;
}

static PsStatus attempt(void *object, PsError *error)
{
    PsUnary *unary = object;
    PsSeat *seat = unary->seat;
    LOCK(&seat->lock);
    TRY(stop_check_running(&unary->seats->engine->stop, error));
    PsStatus status =
        unary->method->unattached ? PS_OK : seat_attach(seat, unary->method->creates_job, error);
    if (status == PS_OK)
        status = unary->method->run(unary, error);
    session_watch(seat->session, &unary->waiter);
    if (status == PS_PENDING)
        status = intake_park(&unary->intake, unary->seats->engine, error);
    unary->vacate |= status_is_fatal(status); /* the trainer has been told, and may join again */
    return status == PS_OK || status == PS_PENDING ? status : name_variable(unary, error);
}

PsStatus unary_attempt(PsUnary *unary, PsError *error)
{
    const char *id = field_of(unary->request, "request_id"), *job = field_of(unary->request, "job");
    if (!id || !*id)
        return attempt(unary, error);
    TRY(text_check_name("request id", id, error));
    /* Trainers run the same code, so they are likely to count their requests alike. */
    int rank = unary->seat->is_trainer ? (int)unary->seat->rank : -1;
    g_autofree char *key =
        g_strdup_printf("%s %d %s\n%s", unary->method->name, rank, job_or_default(job), id);
    return outcomes_once(unary->outcomes, key, unary->seats->engine->now, attempt, unary, error);
}

PsStatus unary_time_out(PsUnary *unary, PsError *error)
{
    LOCK(&unary->seat->lock);
    g_autofree char *waiting = session_describe_wait(unary->seat->session);
    error_format(error, PS_TIMEOUT, "timed out%s%s", *waiting ? " " : "", waiting);
    return name_variable(unary, error);
}

void unary_count(const PsUnary *unary, PsStatus status, PsTime arrived_at)
{
    intake_count(&unary->intake, unary->method->op, status, arrived_at, unary->reply);
}

void unary_clear(PsUnary *unary)
{
    intake_clear(&unary->intake);
    PsSeat *seat = g_steal_pointer(&unary->seat);
    if (seat) {
        pthread_mutex_lock(&seat->lock);
        session_unwatch(seat->session, &unary->waiter);
        bool vacate = unary->vacate || !seat->attached;
        pthread_mutex_unlock(&seat->lock);
        seats_give(unary->seats, seat, vacate);
    }
    g_clear_pointer(&unary->request, message_free);
    g_clear_pointer(&unary->reply, g_bytes_unref);
}
