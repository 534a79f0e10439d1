#include "server/frontend/frames/client_table.h"

#include "common/wire/frame.h"
#include "server/engine/sessions/returning.h"

#define REDIAL \
    (500 * MILLISECOND) /* the longest that a drain waits for a trainer whose connection has closed */

static PsLane *new_lane(PsEngine *engine, uint32_t number)
{
    PsLane *lane = g_new(PsLane, 1);
    *lane = (PsLane){
        .lock = PTHREAD_MUTEX_INITIALIZER, .number = number, .receipts = receipts_new(&engine->budget)};
    return lane;
}

static void free_lane(PsLane *lane)
{
    receipts_free(lane->receipts);
    g_free(lane);
}

static void free_remote(void *data)
{
    PsRemoteClient *remote = data;
    session_free(remote->session);
    for (size_t i = 0; i < MAX_LANES; i++)
        g_clear_pointer(&remote->lanes[i], free_lane);
    g_free(remote->job);
    g_free(remote);
}

PsClientTable *client_table_new(PsCheckpoints *checkpoints)
{
    PsClientTable *clients = g_new(PsClientTable, 1);
    *clients = (PsClientTable){.engine = checkpoints_engine(checkpoints),
                               .checkpoints = checkpoints,
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .by_id = g_hash_table_new(g_int64_hash, g_int64_equal)};
    return clients;
}

static void forget_until(PsClientTable *clients, PsTime time)
{
    GPtrArray *forgotten = g_ptr_array_new_with_free_func(free_remote);
    {
        LOCK(&clients->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, clients->by_id);
        for (PsRemoteClient *remote; g_hash_table_iter_next(&iterator, NULL, (void **)&remote);) {
            if (!remote->n_connections && remote->forget_at <= time) {
                g_ptr_array_add(forgotten, remote);
                g_hash_table_iter_remove(&iterator);
            }
        }
    }
    g_ptr_array_unref(forgotten);
}

void client_table_free(PsClientTable *clients)
{
    forget_until(clients, INT64_MAX);
    g_hash_table_unref(clients->by_id);
    g_free(clients->shm_offer);
    g_free(clients);
}

void client_table_tick(PsClientTable *clients)
{
    forget_until(clients, clients->engine->clock.now);
}

void client_table_wake_all(PsClientTable *clients)
{
    g_autoptr(GPtrArray) lanes = g_ptr_array_new();
    {
        LOCK(&clients->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, clients->by_id);
        for (PsRemoteClient *remote; g_hash_table_iter_next(&iterator, NULL, (void **)&remote);)
            for (size_t i = 0; i < MAX_LANES; i++)
                if (remote->lanes[i])
                    g_ptr_array_add(lanes, remote->lanes[i]);
    }
    for (size_t i = 0; i < lanes->len; i++) {
        PsLane *lane = lanes->pdata[i];
        LOCK(&lane->lock);
        if (lane->current)
            lane->current->wake(lane->current->object);
    }
}

bool client_table_is_present(PsClientTable *clients, uint64_t client)
{
    LOCK(&clients->lock);
    const PsRemoteClient *remote = g_hash_table_lookup(clients->by_id, &client);
    return remote && remote->n_connections && session_overdue(remote->session) <= 0;
}

static gboolean is_connected_trainer(void *id, void *remote, void *unused)
{
    return ((PsRemoteClient *)remote)->rank >= 0 && ((PsRemoteClient *)remote)->n_connections;
}

bool client_table_have_trainer(PsClientTable *clients)
{
    LOCK(&clients->lock);
    return g_hash_table_find(clients->by_id, is_connected_trainer, NULL) != NULL;
}

PsStatus client_table_admit(PsClientTable *clients, const char *token, PsRole *rolep, PsError *error)
{
    *rolep = ROLE_ADMIN;
    return clients->auth ? auth_admit(clients->auth, token, rolep, error) : PS_OK;
}

static PsStatus report_restart(PsEngine *engine, const char *name, PsError *error)
{
    PsJob *job = engine_find_job(engine, job_or_default(name));
    if (job) {
        LOCK(job_mutex(job));
        if (job_is_trained(job))
            return error_set(error, PS_RESTARTED,
                             "the server restarted, and is at step %" PRId64 "; recover, or connect again",
                             job_step(job));
    }
    return error_set(
        error, PS_RESTARTED,
        "the server restarted without the job, so it went back to step 0; recover, or connect again");
}

static bool is_returning_reader(const PsEngine *engine, const Ps__V1__Hello *hello)
{
    return hello->recovers || (engine->is_follower && hello->was_with_follower);
}

static PsStatus check_hello(PsEngine *engine, const Ps__V1__Hello *hello, PsOrigin origin, PsError *error)
{
    if (hello->protocol < 1 || !hello->client)
        return error_set(error, PS_PROTOCOL, "the handshake lacks a protocol version or the client's id");
    /* PS_UNAVAILABLE makes the client dial again, and reach the server's next start. Known clients may still
     * reconnect during a drain, which waits for them. */
    if (engine->stop.stopping || (engine->stop.drain && hello->start != engine->start))
        return error_set(error, PS_UNAVAILABLE, "the server is shutting down");
    if (origin.client && origin.client != hello->client)
        return error_set(error, PS_PROTOCOL, "the secret was another client's");
    if (hello->lane >= MAX_LANES)
        return error_set(error, PS_PROTOCOL, "a client has at most %d lanes", MAX_LANES);
    if (hello->shard != engine->shard.index || hello->shards != engine->shard.count)
        return error_set(
            error, PS_CONFLICT,
            "it is shard %u/%u, but stands in the list of servers as %u/%u; list them all, in shard "
            "order",
            engine->shard.index, engine->shard.count, hello->shard, hello->shards);
    /* A client that this follower has welcomed before may be moving to a better transport, or asking for its
     * status. */
    bool is_welcome = hello->start == engine->start && engine->is_follower;
    if (!is_welcome &&
        (is_returning_reader(engine, hello) || (engine->is_follower && hello->has_alternatives)))
        return returning_check_ready(engine, hello->job, error);
    if (hello->start && hello->start != engine->start)
        return report_restart(engine, hello->job, error);
    return PS_OK;
}

/* Clients that have left stay listed until the next tick, but do not count against --max-clients. */
static uint64_t count_present(PsClientTable *clients)
{
    uint64_t count = g_hash_table_size(clients->by_id);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, clients->by_id);
    for (PsRemoteClient *remote; count >= clients->engine->limits.clients &&
                                 g_hash_table_iter_next(&iterator, NULL, (void **)&remote);)
        count -= remote->has_left;
    return count;
}

bool hello_names(const Ps__V1__Hello *hello, PsTransportKind kind)
{
    for (size_t i = 0; i < hello->n_transports; i++)
        if (g_str_equal(hello->transports[i], transport_names[kind]))
            return true;
    return false;
}

static PsStatus find_or_add(PsClientTable *clients, const Ps__V1__Hello *hello, PsOrigin origin,
                            PsRemoteClient **remotep, PsLane **lanep, PsError *error)
{
    LOCK(&clients->lock);
    PsRemoteClient *remote = g_hash_table_lookup(clients->by_id, &hello->client);
    if (!remote && hello->start && !is_returning_reader(clients->engine, hello))
        return error_set(error, PS_EXPELLED,
                         "this client was away for longer than its lease, and is forgotten");
    if (!remote) {
        TRY(limit_check(count_present(clients), clients->engine->limits.clients, "clients", "max-clients",
                        error));
        PsSession *session = NULL;
        TRY(session_new(clients->engine, hello->job, time_from_seconds(hello->lease), &session, error));
        session_charge(session, sizeof *remote);
        remote = g_new(PsRemoteClient, 1);
        *remote = (PsRemoteClient){
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .session = session,
            .job = g_strdup(job_or_default(hello->job)),
            .rank = -1,
            .id = hello->client,
            .pauses = hello->features & FEATURE_PAUSE,
        };
        g_hash_table_insert(clients->by_id, &remote->id, remote);
    }
    if (!remote->lanes[hello->lane]) {
        session_charge(remote->session, sizeof(PsLane));
        remote->lanes[hello->lane] = new_lane(clients->engine, hello->lane);
    }
    PsLane *lane = *lanep = remote->lanes[hello->lane];
    lane->transport = origin.transport;
    lane->accepts_network =
        hello_names(hello, TRANSPORT_GRPC) || (hello_names(hello, TRANSPORT_TCP) && clients->tcp_port);
    lane->n_connections++;
    remote->n_connections++;
    *remotep = remote;
    return PS_OK;
}

PsStatus client_table_connect(PsClientTable *clients, const Ps__V1__Hello *hello, PsOrigin origin,
                              const PsWaiter *connection, PsRemoteClient **remotep, PsLane **lanep,
                              PsError *error)
{
    TRY(check_hello(clients->engine, hello, origin, error));
    TRY(find_or_add(clients, hello, origin, remotep, lanep, error));
    PsRemoteClient *remote = *remotep;
    PsLane *lane = *lanep;
    LOCK(&lane->lock);
    lane->current = connection;
    /* The client resends what was parked, which is then parked again. */
    for (uint32_t slot = 0; receipts_slot(lane->receipts, slot); slot++)
        receipts_slot(lane->receipts, slot)->parked = NULL;
    LOCK(&remote->lock);
    if (lane->number)
        session_share(remote->session, &remote->lock);
    else
        session_expect_pause(remote->session, remote->pauses ? NEVER : 0);
    session_renew(remote->session);
    if (is_returning_reader(clients->engine, hello))
        returning_attach(remote->session);
    return PS_OK;
}

void client_table_disconnect(PsClientTable *clients, PsRemoteClient *remote, PsLane *lane,
                             const PsWaiter *connection)
{
    PsTime patience = 0;
    {
        LOCK(&lane->lock);
        if (lane->current == connection && !lane->number && remote->pauses)
            session_expect_pause(remote->session, clients->engine->clock.now + REDIAL);
        if (lane->current == connection)
            lane->current = NULL;
        LOCK(&remote->lock);
        patience = session_patience(remote->session);
    }
    LOCK(&clients->lock);
    lane->n_connections--;
    remote->n_connections--;
    remote->forget_at = clients->engine->clock.now + patience;
}

/* A secret is the client's id and 192 random bits, in hexadecimal. */
char *client_table_offer_shm(PsClientTable *clients, const PsRemoteClient *remote, PsLane *lane)
{
    if (!clients->shm_offer)
        return NULL;
    LOCK(&clients->lock);
    g_snprintf(lane->secret, sizeof lane->secret, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64,
               remote->id, random_identity(), random_identity(), random_identity());
    return g_strjoin("/", clients->shm_offer, lane->secret, NULL);
}

PsStatus client_table_redeem(PsClientTable *clients, const char *secret, uint64_t *clientp,
                             bool *accepts_networkp, PsError *error)
{
    g_autofree char *id = g_strndup(secret, 16);
    *clientp = g_ascii_strtoull(id, NULL, 16);
    LOCK(&clients->lock);
    PsRemoteClient *remote = g_hash_table_lookup(clients->by_id, clientp);
    for (size_t i = 0; remote && i < MAX_LANES; i++) {
        if (remote->lanes[i] && *remote->lanes[i]->secret &&
            text_is_secret(secret, remote->lanes[i]->secret)) {
            *remote->lanes[i]->secret = '\0';
            *accepts_networkp = remote->lanes[i]->accepts_network;
            return PS_OK;
        }
    }
    return error_set(error, PS_UNAVAILABLE, "no handshake has given out this secret");
}

static int compare_ranks(const void *a, const void *b)
{
    return ((const Ps__V1__Client *)a)->rank - ((const Ps__V1__Client *)b)->rank;
}

GArray *client_table_list(PsClientTable *clients, const char *job, size_t limit)
{
    GArray *listed = g_array_new(false, false, sizeof(Ps__V1__Client));
    LOCK(&clients->lock);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, clients->by_id);
    for (PsRemoteClient *remote;
         listed->len < limit && g_hash_table_iter_next(&iterator, NULL, (void **)&remote);) {
        Ps__V1__Client client = PS__V1__CLIENT__INIT;
        client.rank = remote->rank;
        for (size_t i = MAX_LANES; i-- > 0;) {
            if (remote->lanes[i] && remote->lanes[i]->n_connections) {
                client.lanes++;
                client.transport = (char *)transport_names[remote->lanes[i]->transport];
            }
        }
        if (client.lanes && (!job || g_str_equal(remote->job, job)))
            g_array_append_val(listed, client);
    }
    g_array_sort(listed, compare_ranks);
    return listed;
}
