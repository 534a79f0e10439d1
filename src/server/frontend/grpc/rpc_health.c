/* Carries grpc.health.v1.Health. All services serve until the engine stops, and on a follower once it has a
 * version of each job. On a psd of a pair, the parameter server's own serve only while it is the primary. */
#include "server/frontend/grpc/schema.h"
#include "server/frontend/grpc/standard.h"
#include "standard/health.pb-c.h"

#define MAX_WATCHERS 4096
#define HEALTH(status) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##status

typedef Grpc__Health__V1__HealthCheckResponse PsHealth;

/* What a caller has asked about. */
typedef enum {
    SUBJECT_UNKNOWN,
    SUBJECT_PROCESS, /* the empty name, or one of gRPC's standard services */
    SUBJECT_SHARD,
} PsSubject;

typedef struct {
    GList node;
    PsSubject subject;
    PsHealth told;
} PsWatcher;

static pthread_mutex_t watchers_lock = PTHREAD_MUTEX_INITIALIZER;
static GQueue watchers; /* of PsRpc */

static PsStatus read_request(PsRpc *rpc, PsSubject *subjectp, PsError *error)
{
    UNPACKED(Grpc__Health__V1__HealthCheckRequest)
    request = standard_read(rpc, &grpc__health__v1__health_check_request__descriptor, error);
    if (!request)
        return error->status;
    g_autoptr(PsSchema) schema = *request->service ? schema_new(rpc->service) : NULL;
    bool is_known = !schema || g_ptr_array_find_with_equal_func(schema_services(schema), request->service,
                                                                g_str_equal, NULL);
    bool is_standard = !schema || g_str_has_prefix(request->service, "grpc.");
    *subjectp = !is_known ? SUBJECT_UNKNOWN : is_standard ? SUBJECT_PROCESS : SUBJECT_SHARD;
    return PS_OK;
}

static PsHealth health_of(PsSubject subject, PsEngine *engine)
{
    PsHealth health = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    bool serves = !engine->stop.stopping && engine_has_versions(engine) &&
                  (subject != SUBJECT_SHARD || replication_runs_operations(&engine->replication));
    health.status = subject == SUBJECT_UNKNOWN ? HEALTH(SERVICE_UNKNOWN)
                    : serves                   ? HEALTH(SERVING)
                                               : HEALTH(NOT_SERVING);
    return health;
}

static void advance_check(PsRpc *rpc, unsigned events)
{
    if (events & 1u << RPC_BEGUN) {
        rpc_receive(rpc);
        return;
    }
    PsError error;
    PsSubject subject = SUBJECT_UNKNOWN;
    PsStatus status = read_request(rpc, &subject, &error);
    if (status == PS_OK && subject == SUBJECT_UNKNOWN)
        status = error_set(&error, PS_NOT_FOUND, "psd has no such service");
    PsHealth health = health_of(subject, rpc->service->engine);
    g_autoptr(GBytes) reply = status == PS_OK ? message_pack(&health) : NULL;
    rpc_finish(rpc, status == PS_OK ? NULL : &error, reply);
}

static PsStatus begin_watch(PsRpc *rpc, PsError *error)
{
    PsSubject subject = SUBJECT_UNKNOWN;
    TRY(read_request(rpc, &subject, error));
    LOCK(&watchers_lock);
    if (watchers.length >= MAX_WATCHERS)
        return error_set(error, PS_EXHAUSTED, "%d calls watch this server's health already", MAX_WATCHERS);
    PsWatcher *watcher = rpc->state = g_new0(PsWatcher, 1);
    watcher->subject = subject;
    queue_append(&watchers, &watcher->node, rpc);
    return PS_OK;
}

static void advance_watch(PsRpc *rpc, unsigned events)
{
    if (events & 1u << RPC_BEGUN) {
        rpc_receive(rpc);
        return;
    }
    PsError error;
    if (!rpc->state && begin_watch(rpc, &error) != PS_OK) {
        rpc_finish(rpc, &error, NULL);
        return;
    }
    if (!rpc_can_send(rpc))
        return;
    PsWatcher *watcher = rpc->state;
    bool stopping = rpc->service->engine->stop.stopping;
    PsHealth health = health_of(watcher->subject, rpc->service->engine);
    if (health.status != watcher->told.status) {
        watcher->told = health;
        standard_send(rpc, &health);
    } else if (stopping) { /* an open call would hold up the stop */
        error_format(&error, PS_UNAVAILABLE, "psd is stopping");
        rpc_finish(rpc, &error, NULL);
    }
}

static void stop(PsRpc *rpc)
{
    g_autofree PsWatcher *watcher = rpc->state;
    if (!watcher)
        return;
    LOCK(&watchers_lock);
    queue_unlink(&watchers, &watcher->node);
}

void health_wake_watchers(void)
{
    LOCK(&watchers_lock);
    QUEUE_EACH (node, &watchers)
        rpc_wake(node->data);
}

bool health_is_watched(void)
{
    LOCK(&watchers_lock);
    return watchers.length > 0;
}

const PsRpcKind rpc_kind_health_check = {advance_check, stop};
const PsRpcKind rpc_kind_health_watch = {advance_watch, stop};
