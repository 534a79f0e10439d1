#include "server/frontend/frames/client_table.h"

#include "common/wire/frame.h"

#define REDIAL \
    (500 * MILLISECOND) /* the longest that a drain waits for a trainer whose connection has closed */

static void clear_receipt(void *receipt)
{
    g_bytes_unref(((PsReceipt *)receipt)->payload);
}

static PsLane *new_lane(PsEngine *engine, uint32_t number)
{
    PsLane *lane = g_new(PsLane, 1);
    *lane = (PsLane){
        PTHREAD_MUTEX_INITIALIZER, number, g_array_new(false, true, sizeof(PsReceipt)), {&engine->budget}};
    g_array_set_clear_func(lane->receipts, clear_receipt);
    return lane;
}

static void free_lane(PsLane *lane)
{
    g_array_unref(lane->receipts);
    charge_release(&lane->charge);
    g_free(lane);
}

static void free_peer(void *data)
{
    PsRemoteClient *peer = data;
    session_free(peer->session);
    for (size_t i = 0; i < MAX_LANES; i++)
        g_clear_pointer(&peer->lanes[i], free_lane);
    g_free(peer->job);
    g_free(peer);
}

PsClientTable *client_table_new(PsEngine *engine)
{
    PsClientTable *clients = g_new(PsClientTable, 1);
    *clients = (PsClientTable){engine, NULL, PTHREAD_MUTEX_INITIALIZER,
                               g_hash_table_new(g_int64_hash, g_int64_equal)};
    return clients;
}

static void forget_until(PsClientTable *clients, PsTime time)
{
    GPtrArray *forgotten = g_ptr_array_new_with_free_func(free_peer);
    {
        LOCK(&clients->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, clients->by_id);
        for (PsRemoteClient *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);) {
            if (!peer->n_connections && peer->forget_at <= time) {
                g_ptr_array_add(forgotten, peer);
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
    forget_until(clients, clients->engine->now);
    LOCK(&clients->lock);
    for (GList *node = clients->strangers.head; node; node = node->next) {
        const PsStranger *stranger = node->data;
        if (stranger->due > clients->engine->now)
            break;
        stranger->connection->wake(stranger->connection->object);
    }
}

void client_table_expect(PsClientTable *clients, PsStranger *stranger)
{
    LOCK(&clients->lock);
    queue_append(&clients->strangers, &stranger->node, stranger);
}

void client_table_stop_expecting(PsClientTable *clients, PsStranger *stranger)
{
    LOCK(&clients->lock);
    if (g_steal_pointer(&stranger->connection))
        queue_unlink(&clients->strangers, &stranger->node);
}

void client_table_wake_all(PsClientTable *clients)
{
    g_autoptr(GPtrArray) lanes = g_ptr_array_new();
    {
        LOCK(&clients->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, clients->by_id);
        for (PsRemoteClient *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
            for (size_t i = 0; i < MAX_LANES; i++)
                if (peer->lanes[i])
                    g_ptr_array_add(lanes, peer->lanes[i]);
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
    const PsRemoteClient *peer = g_hash_table_lookup(clients->by_id, &client);
    return peer && peer->n_connections && session_overdue(peer->session) <= 0;
}

static gboolean is_connected_trainer(void *id, void *peer, void *unused)
{
    return ((PsRemoteClient *)peer)->rank >= 0 && ((PsRemoteClient *)peer)->n_connections;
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

static PsStatus report_restart(PsEngine *engine, const char *job_name, PsError *error)
{
    PsJob *job = engine_find_job(engine, job_or_default(job_name));
    if (job) {
        LOCK(&job->lock);
        if (job_is_trained(job))
            return error_set(error, PS_RESTARTED,
                             "the server restarted, and is at step %" PRId64 "; recover, or connect again",
                             job->step);
    }
    return error_set(
        error, PS_RESTARTED,
        "the server restarted without the job, so it went back to step 0; recover, or connect again");
}

static PsStatus check_hello(PsEngine *engine, const Ps__V1__Hello *hello, PsOrigin origin, PsError *error)
{
    if (hello->protocol < 1 || !hello->client)
        return error_set(error, PS_PROTOCOL, "the handshake lacks a protocol version or the client's id");
    /* It is worth dialling again, for its next start. A drain needs the trainers that it has. */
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
    if (hello->start && hello->start != engine->start)
        return report_restart(engine, hello->job, error);
    return PS_OK;
}

/* Those that have said farewell stay listed until the next tick, but must not keep out their successors. */
static uint64_t count_present(PsClientTable *clients)
{
    uint64_t count = g_hash_table_size(clients->by_id);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, clients->by_id);
    for (PsRemoteClient *peer;
         count >= clients->engine->limits.clients && g_hash_table_iter_next(&iterator, NULL, (void **)&peer);)
        count -= peer->has_left;
    return count;
}

static PsStatus find_or_add(PsClientTable *clients, const Ps__V1__Hello *hello, PsOrigin origin,
                            PsRemoteClient **peerp, PsLane **lanep, PsError *error)
{
    LOCK(&clients->lock);
    PsRemoteClient *peer = g_hash_table_lookup(clients->by_id, &hello->client);
    if (!peer && hello->start)
        return error_set(error, PS_EXPELLED,
                         "this client was away for longer than its lease, and is forgotten");
    if (!peer) {
        TRY(limit_check(count_present(clients), clients->engine->limits.clients, "clients", "max-clients",
                        error));
        PsSession *session = NULL;
        TRY(session_new(clients->engine, hello->job, time_from_seconds(hello->lease), &session, error));
        peer = g_new(PsRemoteClient, 1);
        *peer = (PsRemoteClient){
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .session = session,
            .job = g_strdup(job_or_default(hello->job)),
            .rank = -1,
            .id = hello->client,
            .pauses = hello->features & FEATURE_PAUSE,
        };
        g_hash_table_insert(clients->by_id, &peer->id, peer);
    }
    PsLane *lane = *lanep = peer->lanes[hello->lane] =
        peer->lanes[hello->lane] ?: new_lane(clients->engine, hello->lane);
    lane->transport = origin.transport;
    lane->accepts_grpc = false;
    for (size_t i = 0; i < hello->n_transports; i++)
        lane->accepts_grpc |= g_str_equal(hello->transports[i], transport_names[TRANSPORT_GRPC]);
    lane->n_connections++;
    peer->n_connections++;
    *peerp = peer;
    return PS_OK;
}

PsStatus client_table_connect(PsClientTable *clients, const Ps__V1__Hello *hello, PsOrigin origin,
                              const PsWaiter *connection, PsRemoteClient **peerp, PsLane **lanep,
                              PsError *error)
{
    TRY(check_hello(clients->engine, hello, origin, error));
    TRY(find_or_add(clients, hello, origin, peerp, lanep, error));
    PsRemoteClient *peer = *peerp;
    PsLane *lane = *lanep;
    LOCK(&lane->lock);
    lane->current = connection;
    for (size_t slot = 0; slot < lane->receipts->len; slot++)
        g_array_index(lane->receipts, PsReceipt, slot).parked = NULL; /* it is resent, and waits anew */
    LOCK(&peer->lock);
    if (lane->number)
        session_share(peer->session, &peer->lock);
    else
        session_expect_pause(peer->session, peer->pauses ? NEVER : 0);
    session_renew(peer->session);
    return PS_OK;
}

void client_table_disconnect(PsClientTable *clients, PsRemoteClient *peer, PsLane *lane,
                             const PsWaiter *connection)
{
    PsTime patience = 0;
    {
        LOCK(&lane->lock);
        if (lane->current == connection && !lane->number && peer->pauses)
            session_expect_pause(peer->session, clients->engine->now + REDIAL);
        if (lane->current == connection)
            lane->current = NULL;
        LOCK(&peer->lock);
        patience = session_patience(peer->session);
    }
    LOCK(&clients->lock);
    lane->n_connections--;
    peer->n_connections--;
    peer->forget_at = clients->engine->now + patience;
}

/* A secret is the client's id and a secret, in hexadecimal. */
char *client_table_offer_shm(PsClientTable *clients, const PsRemoteClient *peer, PsLane *lane)
{
    if (!clients->shm_offer)
        return NULL;
    LOCK(&clients->lock);
    g_snprintf(lane->secret, sizeof lane->secret, "%016" PRIx64 "%016" PRIx64 "%016" PRIx64 "%016" PRIx64,
               peer->id, random_identity(), random_identity(), random_identity());
    return g_strjoin("/", clients->shm_offer, lane->secret, NULL);
}

PsStatus client_table_redeem(PsClientTable *clients, const char *secret, uint64_t *clientp,
                             bool *accepts_grpcp, PsError *error)
{
    g_autofree char *id = g_strndup(secret, 16);
    *clientp = g_ascii_strtoull(id, NULL, 16);
    LOCK(&clients->lock);
    PsRemoteClient *peer = g_hash_table_lookup(clients->by_id, clientp);
    for (size_t i = 0; peer && i < MAX_LANES; i++) {
        if (peer->lanes[i] && *peer->lanes[i]->secret && text_is_secret(secret, peer->lanes[i]->secret)) {
            *peer->lanes[i]->secret = '\0';
            *accepts_grpcp = peer->lanes[i]->accepts_grpc;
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
    for (PsRemoteClient *peer;
         listed->len < limit && g_hash_table_iter_next(&iterator, NULL, (void **)&peer);) {
        Ps__V1__Client client = PS__V1__CLIENT__INIT;
        client.rank = peer->rank;
        for (size_t i = MAX_LANES; i-- > 0;) {
            if (peer->lanes[i] && peer->lanes[i]->n_connections) {
                client.lanes++;
                client.transport = (char *)transport_names[peer->lanes[i]->transport];
            }
        }
        if (client.lanes && (!job || g_str_equal(peer->job, job)))
            g_array_append_val(listed, client);
    }
    g_array_sort(listed, compare_ranks);
    return listed;
}

PsStatus lane_receipt(PsLane *lane, uint32_t slot, uint64_t sequence, PsReceipt **receiptp, PsError *error)
{
    if (slot >= MAX_SLOTS || !sequence)
        return error_set(error, PS_PROTOCOL, "an operation has slot %u and sequence number %" PRIu64, slot,
                         sequence);
    if (slot >= lane->receipts->len) {
        charge_force(&lane->charge, (slot + 1 - lane->receipts->len) * sizeof(PsReceipt));
        g_array_set_size(lane->receipts, slot + 1);
    }
    PsReceipt *receipt = &g_array_index(lane->receipts, PsReceipt, slot);
    if (sequence > receipt->sequence) {
        if (receipt->parked)
            return error_set(error, PS_PROTOCOL, "slot %u is used again before its answer", slot);
        if (receipt->payload) {
            charge_refund(&lane->charge, g_bytes_get_size(receipt->payload));
            clear_receipt(receipt);
        }
        *receipt = (PsReceipt){sequence};
    }
    *receiptp = sequence == receipt->sequence ? receipt : NULL;
    return PS_OK;
}

void lane_keep_answer(PsLane *lane, uint32_t slot, PsStatus status, int64_t step, const void *payload,
                      size_t size)
{
    PsReceipt *receipt = &g_array_index(lane->receipts, PsReceipt, slot);
    *receipt =
        (PsReceipt){receipt->sequence, NULL, true, status, step, size ? g_bytes_new(payload, size) : NULL};
    if (size)
        charge_force(&lane->charge, size);
}
