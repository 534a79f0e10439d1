/* Carries gRPC's reflection, v1 and v1alpha alike. The next request is read once the last answer has left. */
#include "server/frontend/grpc/schema.h"
#include "server/frontend/grpc/standard.h"
#include "standard/reflection.pb-c.h"

#define ASKS(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##what
#define ANSWERS(what) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##what##_RESPONSE

typedef Grpc__Reflection__V1__ServerReflectionRequest PsQuestion;
typedef Grpc__Reflection__V1__ServerReflectionResponse PsAnswer;
typedef Grpc__Reflection__V1__ServiceResponse PsServiceName;

static void send_error(PsRpc *rpc, PsAnswer answer, grpc_status_code code, const char *words)
{
    Grpc__Reflection__V1__ErrorResponse failure = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
    failure.error_code = code;
    failure.error_message = (char *)words;
    answer.message_response_case = ANSWERS(ERROR);
    answer.error_response = &failure;
    standard_send(rpc, &answer);
}

static void send_services(PsRpc *rpc, PsAnswer answer, const GPtrArray *names)
{
    g_autofree PsServiceName *services = g_new(PsServiceName, names->len);
    g_autofree PsServiceName **listed = g_new(PsServiceName *, names->len);
    for (size_t i = 0; i < names->len; i++) {
        grpc__reflection__v1__service_response__init(listed[i] = &services[i]);
        services[i].name = names->pdata[i];
    }
    Grpc__Reflection__V1__ListServiceResponse list = GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
    list.service = listed;
    list.n_service = names->len;
    answer.message_response_case = ANSWERS(LIST_SERVICES);
    answer.list_services_response = &list;
    standard_send(rpc, &answer);
}

static void send_files(PsRpc *rpc, PsAnswer answer, const GArray *files)
{
    Grpc__Reflection__V1__FileDescriptorResponse found = GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
    found.file_descriptor_proto = (ProtobufCBinaryData *)files->data;
    found.n_file_descriptor_proto = files->len;
    answer.message_response_case = ANSWERS(FILE_DESCRIPTOR);
    answer.file_descriptor_response = &found;
    standard_send(rpc, &answer);
}

static void send_no_extensions(PsRpc *rpc, PsAnswer answer, char *type)
{
    Grpc__Reflection__V1__ExtensionNumberResponse none =
        GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
    none.base_type_name = type;
    answer.message_response_case = ANSWERS(ALL_EXTENSION_NUMBERS);
    answer.all_extension_numbers_response = &none;
    standard_send(rpc, &answer);
}

static void send_answer(PsRpc *rpc, PsQuestion *question)
{
    g_autoptr(PsSchema) schema = schema_new(rpc->service);
    PsAnswer answer = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
    answer.valid_host = question->host;
    answer.original_request = question;
    g_autoptr(GArray) files = NULL;
    switch (question->message_request_case) {
    case ASKS(LIST_SERVICES):
        send_services(rpc, answer, schema_services(schema));
        return;
    case ASKS(FILE_BY_FILENAME):
        files = schema_find_file(schema, question->file_by_filename);
        break;
    case ASKS(FILE_CONTAINING_SYMBOL):
        files = schema_find_symbol(schema, question->file_containing_symbol);
        break;
    case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
        files = schema_find_symbol(schema, question->all_extension_numbers_of_type);
        break;
    case ASKS(FILE_CONTAINING_EXTENSION):
        break;
    default:
        send_error(rpc, answer, GRPC_STATUS_INVALID_ARGUMENT, "the request asks for nothing");
        return;
    }
    if (!files)
        send_error(rpc, answer, GRPC_STATUS_NOT_FOUND, "psd has no such file, symbol or extension");
    else if (question->message_request_case == ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE))
        send_no_extensions(rpc, answer, question->all_extension_numbers_of_type);
    else
        send_files(rpc, answer, files);
}

static void advance(PsRpc *rpc, unsigned events)
{
    if (!(events & 1u << RPC_RECEIVED)) {
        rpc_receive(rpc);
        return;
    }
    if (!rpc->received) {
        rpc_finish(rpc, NULL, NULL);
        return;
    }
    PsError error;
    UNPACKED(PsQuestion)
    question = standard_read(rpc, &grpc__reflection__v1__server_reflection_request__descriptor, &error);
    if (question)
        send_answer(rpc, question);
    else
        rpc_finish(rpc, &error, NULL);
}

static void stop(PsRpc *rpc)
{
}

const PsRpcKind rpc_kind_reflection = {advance, stop};
