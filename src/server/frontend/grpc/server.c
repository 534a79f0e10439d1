/* How the gRPC server uses its threads and its memory, and how it stops.
 *
 * Every serving thread takes events from one completion queue, and handles each event itself (rpc.c). gRPC
 * passes the polling to another thread with every event. While a single call is at work, that only costs
 * wake-ups and cold caches. So after SOLO_STREAK events in a row from one call, all threads but one *stand
 * by* outside the queue. They return when another call has an event, or when no event has been taken for a
 * while, which means that the remaining thread is in long work or that there is none. The counters for this
 * are atomics without a lock, since a wrong guess costs only time.
 *
 * --transport-memory covers gRPC's own buffers, through its resource quota, and the frames that psd holds
 * for gRPC and for tcp (frame_budget.c). Each tick takes what the frames hold out of the quota.
 *
 * gRPC lets a server be destroyed only when it has no call left, and a queue only when it is drained. So each
 * acceptor and each call holds a reference to the server. A stop cancels all calls, waits for the last
 * reference while the threads go on serving, and only then shuts the queue down. */
#include "server/frontend/grpc/server.h"

#include "server/frontend/grpc/routes.h"
#include "server/frontend/grpc/rpc.h"

#define SOLO_STREAK 32 /* so many events in a row from one call mean that it is the only one at work */
#define STAND_BY_TIME MILLISECOND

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
    char *address;
    grpc_server *grpc;
    grpc_completion_queue *queue; /* one is enough, since gRPC has one poller for them all */
    unsigned n_threads;
    pthread_t *threads;
    PsAcceptor *acceptors; /* one for each thread */

    size_t quota_size; /* --transport-memory, less what the frames held at the last tick */
    grpc_resource_quota *quota;

    const void *_Atomic last_call, *_Atomic call_before;
    atomic_uint_fast64_t n_events, streak_began;
    atomic_uint n_awake; /* the threads that do not stand by */

    pthread_mutex_t lock;
    pthread_cond_t released;
    unsigned n_references; /* held by acceptors, calls, and the shutdown itself */
};

static void add_reference(PsServer *server)
{
    LOCK(&server->lock);
    server->n_references++;
}

static void drop_reference(void *object)
{
    PsServer *server = object;
    LOCK(&server->lock);
    if (--server->n_references == 0)
        pthread_cond_signal(&server->released);
}

static void request_call(PsAcceptor *acceptor)
{
    add_reference(acceptor->server);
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
        PsService *service = accepted.server->service;
        g_autofree char *path = grpc_slice_to_c_string(accepted.details.method);
        rpc_begin(service, routes_find(service, path), accepted.call, &accepted.details, &accepted.metadata,
                  drop_reference, accepted.server);
    } else {
        grpc_call_details_destroy(&accepted.details);
        drop_reference(accepted.server);
    }
    grpc_metadata_array_destroy(&accepted.metadata);
}

/* A streak goes on while two calls wake each other in turn, since they have no more work for a second thread
 * than one call has. */
static void count_event(PsServer *server, const PsTag *tag)
{
    uint64_t n_events = ++server->n_events;
    if (server->last_call == tag->party)
        return;
    if (!tag->is_wake || server->call_before != tag->party)
        server->streak_began = n_events;
    server->call_before = atomic_exchange(&server->last_call, tag->party);
}

static bool is_solo(const PsServer *server)
{
    uint64_t began = server->streak_began;
    return server->n_events - began >= SOLO_STREAK;
}

/* Each further thread that stands by sleeps longer between its looks, so that many threads cost little. */
static void stand_by(PsServer *server)
{
    unsigned n_awake = server->n_awake;
    if (n_awake < 2 || !is_solo(server) ||
        !atomic_compare_exchange_strong(&server->n_awake, &n_awake, n_awake - 1))
        return;
    for (uint64_t seen = 0; seen != server->n_events && is_solo(server);) {
        seen = server->n_events;
        g_usleep((gulong)STAND_BY_TIME * (server->n_threads - n_awake + 1));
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

static grpc_server *create_grpc_server(size_t max_message, grpc_resource_quota *quota)
{
    PsGrpcArgs args;
    glue_args_init(&args, max_message);
    glue_args_add(&args, GRPC_ARG_ALLOW_REUSEPORT, 0);
    glue_args_add(&args, GRPC_ARG_MAX_CONCURRENT_STREAMS, 4096);
    glue_args_add(&args, GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5000);
    glue_args_add(&args, GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
    /* gRPC keeps a connection's largest buffers until a quota makes it give them back. */
    args.items[args.list.num_args++] = (grpc_arg){
        GRPC_ARG_POINTER, GRPC_ARG_RESOURCE_QUOTA, {.pointer = {quota, grpc_resource_quota_arg_vtable()}}};
    return grpc_server_create(&args.list, NULL);
}

static void start_threads(PsServer *server)
{
    server->queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server_register_completion_queue(server->grpc, server->queue, NULL);
    grpc_server_start(server->grpc);
    for (unsigned i = 0; i < server->n_threads; i++) {
        PsAcceptor *acceptor = &server->acceptors[i];
        *acceptor = (PsAcceptor){.server = server, .tag = {.done = on_call, .object = acceptor}};
        if (pthread_create(&server->threads[i], NULL, serve, server) != 0)
            g_error("cannot start %u threads", server->n_threads);
        request_call(acceptor);
    }
}

static void free_server(PsServer *server)
{
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    g_clear_pointer(&server->queue, grpc_completion_queue_destroy);
    g_clear_pointer(&server->quota, grpc_resource_quota_unref);
    g_free(server->acceptors);
    g_free(server->threads);
    g_free(server->address);
    g_free(server);
}

/* gRPC reports, for example, each TLS handshake that fails. */
static void log_grpc_message(const char *message)
{
    g_warning("gRPC: %s", message);
}

static PsStatus bind_port(PsServer *server, PsListener *listener, size_t max_message, PsError *error)
{
    glue_divert_log(log_grpc_message);
    grpc_init();
    server->quota = grpc_resource_quota_create("psd");
    grpc_resource_quota_resize(server->quota, server->quota_size);
    server->grpc = create_grpc_server(max_message, server->quota);
    int port = -1;
    for (size_t i = 0; port && i < listener->hosts->len; i++) {
        g_autofree char *target = listener_target(listener, i);
        grpc_server_credentials *credentials = tls_credentials(server->service->tls);
        port = grpc_server_add_http2_port(server->grpc, target, credentials);
        grpc_server_credentials_release(credentials);
    }
    listener_bound(listener);
    if (!port) /* another program has taken the port since listener_claim() */
        return error_set(error, PS_IO, "address in use");
    server->address = listener_describe(listener, port);
    return PS_OK;
}

PsStatus server_start(PsService *service, PsListener *listener, size_t max_message, PsServer **serverp,
                      PsError *error)
{
    unsigned n_threads = service->clients->n_threads;
    PsServer *server = g_new(PsServer, 1);
    *server = (PsServer){
        .service = service,
        .n_awake = n_threads,
        .n_threads = n_threads,
        .threads = g_new(pthread_t, n_threads),
        .acceptors = g_new(PsAcceptor, n_threads),
        .quota_size = service->transport_memory,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .released = PTHREAD_COND_INITIALIZER,
    };
    if (bind_port(server, listener, max_message, error) != PS_OK) {
        free_server(server);
        return error->status;
    }
    start_threads(server);
    *serverp = server;
    return PS_OK;
}

const char *server_address(const PsServer *server)
{
    return server->address;
}

/* gRPC keeps at least half, so that clients which do not read cannot make it end the streams of all others.
 */
void server_tick(PsServer *server)
{
    const PsService *service = server->service;
    size_t held = service->grpc_held + service->tcp_held, memory = service->transport_memory;
    size_t quota_size = memory - MIN(held / MIB * MIB, memory / 2);
    if (quota_size != server->quota_size)
        grpc_resource_quota_resize(server->quota, server->quota_size = quota_size);
}

bool server_is_sending(void)
{
    return rpc_any_is_sending();
}

static void on_shutdown(void *server, bool ok)
{
    drop_reference(server);
}

void server_stop(PsServer *server)
{
    PsTag stopped = {on_shutdown, server};
    add_reference(server);
    grpc_server_shutdown_and_notify(server->grpc, server->queue, glue_tag(&stopped));
    grpc_server_cancel_all_calls(server->grpc);
    {
        LOCK(&server->lock);
        while (server->n_references)
            pthread_cond_wait(&server->released, &server->lock);
    }
    g_clear_pointer(&server->grpc, grpc_server_destroy);
    grpc_completion_queue_shutdown(server->queue);
    for (unsigned i = 0; i < server->n_threads; i++)
        pthread_join(server->threads[i], NULL);
    free_server(server);
}
