#include "server/frontend/paddle/request.h"

#define PADDLE_PATH "/sendrecv.SendRecvService/"
#define NO_BARRIER_SUFFIX "@WITHOUT_BARRIER@RECV"
#define MAX_PATH 1024

/* Checks that the payload is what the dims promise, in the one dtype that is served. */
static PsStatus check_tensor(const Sendrecv__VariableMessage *message, Sendrecv__VariableMessage__Type dtype,
                             size_t element_size, PsError *error)
{
    if (message->data_type != dtype) {
        const ProtobufCEnumDescriptor *names = &sendrecv__variable_message__type__descriptor;
        const ProtobufCEnumValue *given = protobuf_c_enum_descriptor_get_value(names, message->data_type);
        return error_set(error, PS_INVALID, "its dtype is %s (%d), and only %s is supported",
                         given ? given->name : "unknown", (int)message->data_type,
                         protobuf_c_enum_descriptor_get_value(names, dtype)->name);
    }
    size_t size = element_size;
    for (size_t i = 0; i < message->n_dims; i++)
        if (message->dims[i] < 0 || !g_size_checked_mul(&size, size, (size_t)message->dims[i]))
            return error_set(error, PS_INVALID, "its dim %" PRId64 " is out of range", message->dims[i]);
    if (size != message->serialized.len)
        return error_set(error, PS_INVALID, "its dims call for %zu bytes, but %zu came", size,
                         message->serialized.len);
    return PS_OK;
}

/* If the prefix and a number stand at `*atp`, passes them and returns the number; else -1. */
static int64_t take_number(const char **atp, const char *prefix)
{
    if (!g_str_has_prefix(*atp, prefix))
        return -1;
    const char *digits = *atp + strlen(prefix);
    size_t n_digits = strspn(digits, G_CSET_DIGITS);
    if (n_digits < 1 || n_digits > 9)
        return -1;
    *atp = digits + n_digits;
    return g_ascii_strtoll(digits, NULL, 10);
}

/* NAME@GRAD[.blockB][.trainer_T][.pserver_P][@K@PIECE] is a gradient of the variable NAME[.blockB]. */
static PsStatus read_gradient_name(PsPaddleRequest *request, PsError *error)
{
    const char *name = request->message->varname, *mark = g_strrstr(name, "@GRAD");
    if (mark) {
        const char *block = mark + strlen("@GRAD"), *at = block;
        take_number(&at, ".block");
        g_snprintf(request->variable, sizeof request->variable, "%.*s%.*s", (int)(mark - name), name,
                   (int)(at - block), block);
        request->trainer = take_number(&at, ".trainer_");
        request->distributed = take_number(&at, ".pserver_") >= 0;
        if (!*at || (take_number(&at, "@") >= 0 && g_str_equal(at, "@PIECE")))
            return PS_OK;
    }
    return error_set(error, PS_NOT_FOUND, "a gradient's name is NAME@GRAD[.blockB][.trainer_T][.pserver_P]");
}

static PsStatus read_send(PsPaddleRequest *request, PsError *error)
{
    const Sendrecv__VariableMessage *message = request->message;
    request->asks = g_str_equal(message->varname, "BATCH_BARRIER@RECV") ? ASKS_BATCH_BARRIER
                    : g_str_equal(message->varname, "COMPLETE@RECV")    ? ASKS_COMPLETE
                                                                        : ASKS_SEND;
    if (request->asks != ASKS_SEND)
        return PS_OK;
    TRY(read_gradient_name(request, error));
    request->sparse = message->type == SENDRECV__VAR_TYPE__SELECTED_ROWS;
    if (!request->sparse && message->type != SENDRECV__VAR_TYPE__LOD_TENSOR)
        return error_set(error, PS_INVALID, "a gradient is a LOD_TENSOR or SELECTED_ROWS, not of type %d",
                         (int)message->type);
    TRY(check_tensor(message, SENDRECV__VARIABLE_MESSAGE__TYPE__FP32, sizeof(float), error));
    request->values = (float *)message->serialized.data;
    request->n_values = message->serialized.len / sizeof(float);
    if (!request->sparse)
        return PS_OK;
    request->ids = (const int64_t *)message->rows.data;
    request->n_ids = message->rows.len / sizeof(int64_t);
    if (!message->n_dims || message->rows.len % sizeof(int64_t) || (size_t)message->dims[0] != request->n_ids)
        return error_set(error, PS_INVALID, "its first dim is not the number of ids in its %zu bytes of rows",
                         message->rows.len);
    return PS_OK;
}

static PsStatus read_get(PsPaddleRequest *request, PsError *error)
{
    const char *name = request->message->varname;
    request->asks = g_str_equal(name, "FETCH_BARRIER@RECV") ? ASKS_FETCH_BARRIER : ASKS_GET;
    g_strlcpy(request->variable, request->asks == ASKS_GET ? name : "", sizeof request->variable);
    return PS_OK;
}

static PsStatus read_get_no_barrier(PsPaddleRequest *request, PsError *error)
{
    const char *name = request->message->varname;
    request->asks = ASKS_GET_AT_ONCE;
    if (!g_str_has_suffix(name, NO_BARRIER_SUFFIX))
        return error_set(error, PS_INVALID, "the name must end with " NO_BARRIER_SUFFIX);
    g_strlcpy(request->variable, name, strlen(name) - strlen(NO_BARRIER_SUFFIX) + 1);
    return PS_OK;
}

static PsStatus read_prefetch(PsPaddleRequest *request, PsError *error)
{
    const Sendrecv__VariableMessage *message = request->message;
    request->asks = ASKS_PREFETCH;
    if (*message->table_name)
        TRY(text_check_name("table", message->table_name, error));
    g_strlcpy(request->variable, message->table_name, sizeof request->variable);
    if (message->type != SENDRECV__VAR_TYPE__LOD_TENSOR)
        return error_set(error, PS_INVALID, "ids are a LOD_TENSOR, not of type %d", (int)message->type);
    TRY(check_tensor(message, SENDRECV__VARIABLE_MESSAGE__TYPE__INT64, sizeof(int64_t), error));
    request->ids = (const int64_t *)message->serialized.data;
    request->n_ids = message->serialized.len / sizeof(int64_t);

    /* The reply repeats the offsets. */
    bool sound = (uint64_t)message->lod_level == message->n_lod;
    for (size_t level = 0; level < message->n_lod; level++)
        sound &= message->lod[level]->n_lod_data && !message->lod[level]->base.n_unknown_fields;
    return sound ? PS_OK : error_set(error, PS_INVALID, "its lod is not one list of offsets for each level");
}

static PsStatus read_checkpoint(PsPaddleRequest *request, PsError *error)
{
    const char *path = request->message->out_varname;
    request->asks = ASKS_CHECKPOINT;
    request->path = path + strspn(path, "/");
    if (strlen(path) > MAX_PATH)
        return error_set(error, PS_INVALID, "a path has at most %d bytes", MAX_PATH);
    g_auto(GStrv) names = g_strsplit(path, "/", -1);
    const char *last = "";
    for (char **name = names; *name; last = *name++) {
        if (**name)
            TRY(text_check_name("file", *name, error));
        if (g_str_equal(*name, ".."))
            return error_set(error, PS_INVALID, "a path must not have '..' in it");
    }
    if (!*last || g_str_equal(last, "."))
        return error_set(error, PS_INVALID, "out_varname must be the path of a file");
    return PS_OK;
}

static const struct {
    const char *name;
    PsStatus (*read)(PsPaddleRequest *request, PsError *error);
} methods[N_PADDLE_METHODS] = {
    [PADDLE_SEND_VARIABLE] = {"SendVariable", read_send},
    [PADDLE_GET_VARIABLE] = {"GetVariable", read_get},
    [PADDLE_GET_VARIABLE_NO_BARRIER] = {"GetVariableNoBarrier", read_get_no_barrier},
    [PADDLE_PREFETCH_VARIABLE] = {"PrefetchVariable", read_prefetch},
    [PADDLE_CHECKPOINT_NOTIFY] = {"CheckpointNotify", read_checkpoint},
};

PsPaddleMethod paddle_find_method(const char *path)
{
    PsPaddleMethod method = g_str_has_prefix(path, PADDLE_PATH) ? 0 : N_PADDLE_METHODS;
    while (method < N_PADDLE_METHODS && !g_str_equal(methods[method].name, path + strlen(PADDLE_PATH)))
        method++;
    return method;
}

PsStatus paddle_request_parse(PsPaddleRequest *request, PsPaddleMethod method, PsReader bytes, PsError *error)
{
    *request = (PsPaddleRequest){.trainer = -1};
    const Sendrecv__VariableMessage *message = request->message =
        request_body_read(&request->body, &sendrecv__variable_message__descriptor, bytes, error);
    if (!message)
        return error->status;
    TRY(text_check_name("variable", message->varname, error));
    request->reply_name = *message->out_varname ? message->out_varname : message->varname;
    return methods[method].read(request, error) == PS_OK ? PS_OK
                                                         : error_prefix(error, "'%s'", message->varname);
}

void paddle_request_clear(PsPaddleRequest *request)
{
    request_body_clear(&request->body);
    g_clear_pointer(&request->message, message_free);
}
