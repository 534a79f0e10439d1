#include "server/frontend/grpc/server.h"

#include "server/frontend/grpc/listener.h"
#include "server/frontend/grpc/rpc.h"

#define SOLO 32 /* so many events in a row from one call mean that it is the only one at work */
#define NAP MILLISECOND

/* A standing request for the next call. */
typedef struct {
    PsServer *server;
    PsTag tag;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
} PsAcceptor;

struct PsServer {
    PsService *service;
    PsListener listener;
    char *address;
    grpc_server *grpc;
    grpc_completion_queue *queue; /* one is enough, since gRPC has one poller for them all */
    unsigned n_threads;
    pthread_t *threads;
    PsAcceptor *acceptors; /* one for each thread */

    const void *_Atomic last_party, *_Atomic party_before;
    atomic_uint_fast64_t n_events, streak_began;
    atomic_uint n_awake;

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
        acceptor->server->grpc, &acceptor->call, &acceptor->details, &acceptor->metadata,
        acceptor->server->queue, acceptor->server->queue, glue_tag(&acceptor->tag));
    g_assert(result == GRPC_CALL_OK);
}

static void on_call(void *object, bool ok)
{
    PsAcceptor *acceptor = object, accepted = *acceptor;
    if (ok) {
        request_call(acceptor);
        rpc_begin(accepted.server->service, accepted.call, &accepted.details, &accepted.metadata, release,
                  accepted.server);
    } else {
        grpc_call_details_destroy(&accepted.details);
        release(accepted.server);
    }
    grpc_metadata_array_destroy(&accepted.metadata);
}

/* Two calls that wake each other in turn, as clients do, have no more work for a second thread than one. */
static void count_event(PsServer *server, const PsTag *tag)
{
    uint64_t n_events = ++server->n_events;
    if (server->last_party == tag->party)
        return;
    if (!tag->is_wake || server->party_before != tag->party)
        server->streak_began = n_events;
    server->party_before = atomic_exchange(&server->last_party, tag->party);
}

static bool is_solo(const PsServer *server)
{
    uint64_t began = server->streak_began;
    return server->n_events - began >= SOLO;
}

/* gRPC passes the polling to another thread with every event. For one call that only costs wake-ups and cold
 * caches, so all threads but one keep out of the queue, until there is another call or that one stops moving.
 */
static void stand_by(PsServer *server)
{
    unsigned n_awake = server->n_awake;
    if (n_awake < 2 || !is_solo(server) ||
        !atomic_compare_exchange_strong(&server->n_awake, &n_awake, n_awake - 1))
        return;
    for (uint64_t seen = 0; seen != server->n_events && is_solo(server);) {
        seen = server->n_events;
        g_usleep((gulong)NAP * (server->n_threads - n_awake + 1));
    }
    server->n_awake++;
}

static void *serve(void *object)
{
    PsServer *server = object;
    pthread_setname_np(pthread_self(), "psd-serve");
    for (grpc_event event; (event = glue_next(server->queue, NEVER)).type != GRPC_QUEUE_SHUTDOWN;) {
        PsTag *tag = event.tag;
        if (event.type != GRPC_OP_COMPLETE)
            continue;
        count_event(server, tag);
        tag->done(tag->object, event.success);
        stand_by(server);
    }
    return NULL;
}

static grpc_server *create_grpc_server(const PsServerOptions *options)
{
    PsGrpcArgs args;
    glue_args_init(&args, options->max_message);
    glue_args_add(&args, GRPC_ARG_ALLOW_REUSEPORT, 0);
    glue_args_add(&args, GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096);
    glue_args_add(&args, GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    glue_args_add(&args, GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    /* gRPC keeps a connection's largest buffers until a quota makes it give them back. */
    grpc_resource_quota *quota = grpc_resource_quota_create("psd");
    grpc_resource_quota_resize(quota, options->memory);
    args.items[args.list.num_args++] = (grpc_arg){
        GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
    grpc_server *server = grpc_server_create(&args.list, NULL);
    grpc_resource_quota_unref(quota);
    return server;
}

static void start_threads(PsServer *server)
{
    server->queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server_register_completion_queue(server->grpc, server->queue, NULL);
    grpc_server_start(server->grpc);
    for (unsigned i = 0; i < server->n_threads; i++) {
        PsAcceptor *acceptor = &server->acceptors[i];
        *acceptor = (PsAcceptor){server, {on_call, acceptor}};
        if (pthread_create(&server->threads[i], NULL, serve, server) != 0)
            g_error("cannot start %u threads", server->n_threads);
        request_call(acceptor);
    }
}

static void free_server(PsServer *server)
{
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    g_clear_pointer(&server->queue, grpc_completion_queue_destroy);
    listener_clear(&server->listener);
    g_free(server->acceptors);
    g_free(server->threads);
    g_free(server->address);
    g_free(server);
}

/* Such as each handshake that fails. */
static void log_line(const char *message)
{
    g_warning("gRPC: %s", message);
}

static PsStatus bind_port(PsServer *server, const PsServerOptions *options, PsError *error)
{
    TRY(listener_claim(&server->listener, options->address, error));
    glue_divert_log(log_line);
    grpc_init();
    server->grpc = create_grpc_server(options);
    int port = -1;
    for (size_t i = 0; port && i < server->listener.hosts->len; i++) {
        g_autofree char *target = listener_target(&server->listener, i);
        grpc_server_credentials *credentials = tls_credentials(options->tls);
        port = grpc_server_add_http2_port(server->grpc, target, credentials);
        grpc_server_credentials_release(credentials);
    }
    listener_bound(&server->listener);
    if (!port) /* it was free a moment ago */
        return error_set(error, PS_IO, "address in use");
    server->address = listener_describe(&server->listener, port);
    return PS_OK;
}

PsStatus server_start(PsService *service, const PsServerOptions *options, PsServer **serverp, PsError *error)
{
    unsigned n_threads = service->n_threads;
    PsServer *server = g_new(PsServer, 1);
    *server = (PsServer){
        .service = service,
        .n_awake = n_threads,
        .n_threads = n_threads,
        .threads = g_new(pthread_t, n_threads),
        .acceptors = g_new(PsAcceptor, n_threads),
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .idle = PTHREAD_COND_INITIALIZER,
    };
    if (bind_port(server, options, error) != PS_OK) {
        free_server(server);
        return error_prefix(error, "cannot listen on %s", options->address);
    }
    start_threads(server);
    *serverp = server;
    return PS_OK;
}

const char *server_address(const PsServer *server)
{
    return server->address;
}

bool server_is_sending(void)
{
    return rpc_any_is_sending();
}

static void on_shutdown(void *server, bool ok)
{
    release(server);
}

void server_stop(PsServer *server)
{
    PsTag stopped = {on_shutdown, server};
    hold(server);
    grpc_server_shutdown_and_notify(server->grpc, server->queue, glue_tag(&stopped));
    grpc_server_cancel_all_calls(server->grpc);
    {
        LOCK(&server->lock);
        while (server->n_busy)
            pthread_cond_wait(&server->idle, &server->lock);
    }
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    grpc_completion_queue_shutdown(server->queue);
    for (unsigned i = 0; i < server->n_threads; i++)
        pthread_join(server->threads[i], NULL);
    free_server(server);
}
