#include "server/frontend/peers.h"

#include "common/frame.h"

static void clear_receipt(void *receipt)
{
    g_bytes_unref(((PsReceipt *)receipt)->payload);
}

static void free_peer(void *data)
{
    PsPeer *peer = data;
    session_free(peer->session);
    g_array_unref(peer->receipts);
    charge_release(&peer->charge);
    g_free(peer->job);
    g_free(peer);
}

PsPeers *peers_new(PsEngine *engine)
{
    PsPeers *peers = g_new(PsPeers, 1);
    *peers = (PsPeers){engine, PTHREAD_MUTEX_INITIALIZER, g_hash_table_new(g_int64_hash, g_int64_equal)};
    return peers;
}

static void forget_until(PsPeers *peers, PsTime time)
{
    GPtrArray *forgotten = g_ptr_array_new_with_free_func(free_peer);
    {
        LOCK(&peers->lock);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, peers->by_id);
        for (PsPeer *peer; g_hash_table_iter_next(&iterator, NULL, (void **)&peer);) {
            if (!peer->n_connections && peer->forget_at <= time) {
                g_ptr_array_add(forgotten, peer);
                g_hash_table_iter_remove(&iterator);
            }
        }
    }
    g_ptr_array_unref(forgotten);
}

void peers_free(PsPeers *peers)
{
    forget_until(peers, INT64_MAX);
    g_hash_table_unref(peers->by_id);
    g_free(peers);
}

void peers_tick(PsPeers *peers)
{
    forget_until(peers, peers->engine->now);
}

static PsStatus report_restart(PsEngine *engine, const char *job_name, PsError *error)
{
    PsJob *job = engine_find_job(engine, *job_name ? job_name : DEFAULT_JOB);
    if (job) {
        LOCK(&job->lock);
        if (job_is_trained(job))
            return error_set(error, PS_RESTARTED, "the server restarted, and is at step %" PRId64, job->step);
    }
    return error_set(error, PS_RESTARTED, "the server restarted without the job, so it went back to step 0");
}

static PsStatus check_hello(PsEngine *engine, const Ps__V1__Hello *hello, PsError *error)
{
    if (hello->protocol < 1 || !hello->client)
        return error_set(error, PS_PROTOCOL, "the handshake lacks a protocol version or the client's id");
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

static PsStatus find_or_add(PsPeers *peers, const Ps__V1__Hello *hello, PsPeer **peerp, PsError *error)
{
    LOCK(&peers->lock);
    PsPeer *peer = g_hash_table_lookup(peers->by_id, &hello->client);
    if (!peer && hello->start)
        return error_set(error, PS_EXPELLED,
                         "this client was away for longer than its lease, and is forgotten");
    if (!peer && g_hash_table_size(peers->by_id) >= MAX_PEERS)
        return error_set(error, PS_EXHAUSTED, "a server has at most %d clients", MAX_PEERS);
    if (!peer) {
        PsSession *session = NULL;
        TRY(session_new(peers->engine, hello->job, time_from_seconds(hello->lease), &session, error));
        peer = g_new(PsPeer, 1);
        *peer = (PsPeer){
            .lock = PTHREAD_MUTEX_INITIALIZER,
            .session = session,
            .receipts = g_array_new(false, true, sizeof(PsReceipt)),
            .charge = {&peers->engine->budget},
            .job = g_strdup(hello->job),
            .id = hello->client,
        };
        g_array_set_clear_func(peer->receipts, clear_receipt);
        g_hash_table_insert(peers->by_id, &peer->id, peer);
    }
    peer->n_connections++;
    *peerp = peer;
    return PS_OK;
}

PsStatus peers_connect(PsPeers *peers, const Ps__V1__Hello *hello, const void *connection, PsPeer **peerp,
                       PsError *error)
{
    TRY(check_hello(peers->engine, hello, error));
    TRY(find_or_add(peers, hello, peerp, error));
    PsPeer *peer = *peerp;
    LOCK(&peer->lock);
    peer->current = connection;
    for (size_t slot = 0; slot < peer->receipts->len; slot++)
        g_array_index(peer->receipts, PsReceipt, slot).parked = NULL; /* it is resent, and waits anew */
    session_renew(peer->session);
    return PS_OK;
}

void peers_disconnect(PsPeers *peers, PsPeer *peer, const void *connection)
{
    PsTime patience = 0;
    {
        LOCK(&peer->lock);
        if (peer->current == connection)
            peer->current = NULL;
        patience = session_patience(peer->session);
    }
    LOCK(&peers->lock);
    peer->n_connections--;
    peer->forget_at = peers->engine->now + patience;
}

PsStatus peer_receipt(PsPeer *peer, uint32_t slot, uint64_t sequence, PsReceipt **receiptp, PsError *error)
{
    if (slot >= MAX_SLOTS || !sequence)
        return error_set(error, PS_PROTOCOL, "an operation has slot %u and sequence number %" PRIu64, slot,
                         sequence);
    if (slot >= peer->receipts->len) {
        charge_force(&peer->charge, (slot + 1 - peer->receipts->len) * sizeof(PsReceipt));
        g_array_set_size(peer->receipts, slot + 1);
    }
    PsReceipt *receipt = &g_array_index(peer->receipts, PsReceipt, slot);
    if (sequence > receipt->sequence) {
        if (receipt->parked)
            return error_set(error, PS_PROTOCOL, "slot %u is used again before its answer", slot);
        if (receipt->payload) {
            charge_refund(&peer->charge, g_bytes_get_size(receipt->payload));
            clear_receipt(receipt);
        }
        *receipt = (PsReceipt){sequence};
    }
    *receiptp = sequence == receipt->sequence ? receipt : NULL;
    return PS_OK;
}

void peer_keep_answer(PsPeer *peer, uint32_t slot, PsStatus status, int64_t step, const void *payload,
                      size_t size)
{
    PsReceipt *receipt = &g_array_index(peer->receipts, PsReceipt, slot);
    *receipt =
        (PsReceipt){receipt->sequence, NULL, true, status, step, size ? g_bytes_new(payload, size) : NULL};
    if (size)
        charge_force(&peer->charge, size);
}
