#include "server/frontend/grpc/server.h"

#include "server/frontend/grpc/listener.h"
#include "server/frontend/grpc/rpc.h"

/* Threads that share a queue take over from each other; more than this would contend for it. */
#define THREADS_PER_QUEUE 4

/* A standing request for the next call. */
typedef struct {
    PsServer *server;
    grpc_completion_queue *queue;
    PsTag tag;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
} PsAcceptor;

struct PsServer {
    PsService *service;
    const PsSettings *settings;
    PsListener listener;
    char *address;
    grpc_server *grpc;
    GPtrArray *queues;
    unsigned n_threads;
    pthread_t *threads;
    PsAcceptor *acceptors; /* one for each thread */

    pthread_mutex_t lock;
    pthread_cond_t idle;
    unsigned n_busy; /* acceptors, calls, and the shutdown itself */
};

static void hold(PsServer *server)
{
    LOCK(&server->lock);
    server->n_busy++;
}

static void release(void *object)
{
    PsServer *server = object;
    LOCK(&server->lock);
    if (--server->n_busy == 0)
        pthread_cond_signal(&server->idle);
}

static void request_call(PsAcceptor *acceptor)
{
    hold(acceptor->server);
    grpc_call_details_init(&acceptor->details);
    grpc_metadata_array_init(&acceptor->metadata);
    grpc_call_error result = grpc_server_request_call(
        acceptor->server->grpc, &acceptor->call, &acceptor->details, &acceptor->metadata, acceptor->queue,
        acceptor->queue, glue_tag(&acceptor->tag));
    g_assert(result == GRPC_CALL_OK);
}

static void on_call(void *object, bool ok)
{
    PsAcceptor *acceptor = object, accepted = *acceptor;
    grpc_metadata_array_destroy(&accepted.metadata);
    if (!ok) {
        grpc_call_details_destroy(&accepted.details);
        release(accepted.server);
        return;
    }
    request_call(acceptor);
    rpc_begin(accepted.server->service, accepted.call, &accepted.details, release, accepted.server);
}

static void *serve(void *queue)
{
    pthread_setname_np(pthread_self(), "psd-serve");
    for (grpc_event event; (event = glue_next(queue, NEVER)).type != GRPC_QUEUE_SHUTDOWN;) {
        PsTag *tag = event.tag;
        if (event.type == GRPC_OP_COMPLETE)
            tag->done(tag->object, event.success);
    }
    return NULL;
}

static grpc_server *create_grpc_server(const PsSettings *settings)
{
    PsGrpcArgs args;
    glue_args_init(&args);
    glue_args_add(&args, GRPC_ARG_ALLOW_REUSEPORT, 0);
    glue_args_add(&args, GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096);
    glue_args_add(&args, GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    glue_args_add(&args, GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    /* gRPC keeps a connection's largest buffers until a quota makes it give them back. */
    grpc_resource_quota *quota = grpc_resource_quota_create("psd");
    grpc_resource_quota_resize(quota, settings->transport_memory);
    args.items[args.list.num_args++] = (grpc_arg){
        GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
    grpc_server *server = grpc_server_create(&args.list, NULL);
    grpc_resource_quota_unref(quota);
    return server;
}

static void start_threads(PsServer *server)
{
    for (unsigned i = 0; i < server->n_threads; i += THREADS_PER_QUEUE) {
        grpc_completion_queue *queue = grpc_completion_queue_create_for_next(NULL);
        grpc_server_register_completion_queue(server->grpc, queue, NULL);
        g_ptr_array_add(server->queues, queue);
    }
    grpc_server_start(server->grpc);
    for (unsigned i = 0; i < server->n_threads; i++) {
        PsAcceptor *acceptor = &server->acceptors[i];
        *acceptor = (PsAcceptor){server, server->queues->pdata[i % server->queues->len], {on_call, acceptor}};
        if (pthread_create(&server->threads[i], NULL, serve, acceptor->queue) != 0)
            g_error("cannot start %u threads", server->n_threads);
        request_call(acceptor);
    }
}

static void free_server(PsServer *server)
{
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    g_ptr_array_unref(server->queues);
    listener_clear(&server->listener);
    g_free(server->acceptors);
    g_free(server->threads);
    g_free(server->address);
    g_free(server);
}

static PsStatus bind_port(PsServer *server, const char *address, PsError *error)
{
    TRY(listener_claim(&server->listener, address, error));
    grpc_init();
    server->grpc = create_grpc_server(server->settings);
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    int port = -1;
    for (size_t i = 0; port && i < server->listener.hosts->len; i++) {
        g_autofree char *target = listener_target(&server->listener, i);
        port = grpc_server_add_http2_port(server->grpc, target, credentials);
    }
    grpc_server_credentials_release(credentials);
    if (!port) /* it was free a moment ago */
        return error_set(error, PS_IO, "address in use");
    server->address = listener_describe(&server->listener, port);
    return PS_OK;
}

PsStatus server_start(PsService *service, const PsSettings *settings, PsServer **serverp, PsError *error)
{
    unsigned n_threads = settings->n_threads;
    const char *address = settings->listen;
    PsServer *server = g_new(PsServer, 1);
    *server = (PsServer){
        .service = service,
        .settings = settings,
        .queues = g_ptr_array_new_with_free_func((GDestroyNotify)grpc_completion_queue_destroy),
        .n_threads = n_threads,
        .threads = g_new(pthread_t, n_threads),
        .acceptors = g_new(PsAcceptor, n_threads),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .idle = PTHREAD_COND_INITIALIZER,
    };
    if (bind_port(server, address, error) != PS_OK) {
        free_server(server);
        return error_prefix(error, "cannot listen on %s", address);
    }
    start_threads(server);
    *serverp = server;
    return PS_OK;
}

const char *server_address(const PsServer *server)
{
    return server->address;
}

static void on_shutdown(void *server, bool ok)
{
    release(server);
}

void server_stop(PsServer *server)
{
    PsTag stopped = {on_shutdown, server};
    hold(server);
    grpc_server_shutdown_and_notify(server->grpc, server->queues->pdata[0], glue_tag(&stopped));
    grpc_server_cancel_all_calls(server->grpc);
    {
        LOCK(&server->lock);
        while (server->n_busy)
            pthread_cond_wait(&server->idle, &server->lock);
    }
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    for (size_t i = 0; i < server->queues->len; i++)
        grpc_completion_queue_shutdown(server->queues->pdata[i]);
    for (unsigned i = 0; i < server->n_threads; i++)
        pthread_join(server->threads[i], NULL);
    free_server(server);
}
