/* The libpsclient clients that this server knows, across their connections, and what it has answered them.
 *
 * A client puts each operation in a numbered *slot*, which it uses again only when it has the answer. So one
 * receipt for each slot makes resends safe: memory is bounded, using a slot acknowledges its last answer, and
 * a parked operation pins no other. The functions here may be called from any thread. */
#pragma once

#include "common/message.h"
#include "server/engine/session.h"

#define MAX_PEERS 65536

typedef struct {
    uint64_t sequence;
    void *parked; /* the operation, while it waits on the current connection */
    bool answered;
    PsStatus status;
    int64_t step;
    GBytes *payload;
} PsReceipt;

typedef struct {
    pthread_mutex_t lock; /* guards the session, the receipts and `current` */
    PsSession *session;
    GArray *receipts; /* by slot */
    PsCharge charge;
    const void *current; /* the connection that speaks for it; earlier ones are fenced off */
    char *job;

    uint64_t id;
    unsigned n_connections; /* these two are guarded by the lock of PsPeers */
    PsTime forget_at;
} PsPeer;

typedef struct {
    PsEngine *engine;
    pthread_mutex_t lock;
    GHashTable *by_id;
} PsPeers;

PsPeers *peers_new(PsEngine *engine);
/* After all connections. */
void peers_free(PsPeers *peers);
/* Forgets the clients that have been away for too long. */
void peers_tick(PsPeers *peers);

/* Checks a handshake, and makes `connection` the client's current one. */
PsStatus peers_connect(PsPeers *peers, const Ps__V1__Hello *hello, const void *connection, PsPeer **peerp,
                       PsError *error);
void peers_disconnect(PsPeers *peers, PsPeer *peer, const void *connection);

/* These two expect the peer to be locked. `*receiptp` is NULL for a late copy of an acknowledged operation.
 */
PsStatus peer_receipt(PsPeer *peer, uint32_t slot, uint64_t sequence, PsReceipt **receiptp, PsError *error);
void peer_keep_answer(PsPeer *peer, uint32_t slot, PsStatus status, int64_t step, const void *payload,
                      size_t size);
