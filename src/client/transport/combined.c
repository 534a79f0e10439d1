/* A thread can sleep in only one of the two transports, the *leader*. While both have channels, the leader is
 * gRPC, and a *lookout* thread waits on the sockets and kicks gRPC when they have something. So a client
 * whose shards have all left gRPC, or all stay on it, pays nothing for the other kind.
 *
 * The lookout only calls the sockets' wait(), and the thread that drives the client calls their dispatch()
 * afterwards. `lock` covers only that hand-over. It may be taken with the client locked, and the lookout
 * never takes the client's lock. */
#include "client/transport/combined.h"

#include "client/transport/clock.h"
#include "client/transport/grpc.h"
#include "client/transport/sockets.h"
#include "common/base/thread.h"

typedef enum {
    LOOKOUT_IDLE,
    LOOKOUT_WAITING,
    LOOKOUT_DONE, /* the sockets' dispatch() is due */
    LOOKOUT_STOPPING,
} PsLookoutState;

typedef struct {
    PsTransport base;
    PsTransport *grpc, *sockets;
    PsWorkers *workers;
    PsTransport *_Atomic leader; /* changes only in dispatch(), as does `mixed` */
    bool mixed;                  /* both transports have channels */

    pthread_t lookout;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    PsLookoutState state;
} PsCombined;

typedef struct {
    PsTransport *transport;
    void *channel;
} PsCombinedChannel;

static void *look_out(void *object)
{
    PsCombined *combined = object;
    LOCK(&combined->lock);
    while (combined->state != LOOKOUT_STOPPING) {
        if (combined->state != LOOKOUT_WAITING) {
            pthread_cond_wait(&combined->changed, &combined->lock);
            continue;
        }
        pthread_mutex_unlock(&combined->lock);
        combined->sockets->ops->wait(combined->sockets, NEVER, false);
        pthread_mutex_lock(&combined->lock);
        combined->state = LOOKOUT_DONE;
        pthread_cond_broadcast(&combined->changed);
        combined->grpc->ops->kick(combined->grpc);
    }
    return NULL;
}

/* Returns whether the lookout's state was `from`, and is now `to`. */
static bool move_lookout(PsCombined *combined, PsLookoutState from, PsLookoutState to)
{
    LOCK(&combined->lock);
    if (combined->state != from)
        return false;
    combined->state = to;
    if (to != LOOKOUT_IDLE)
        pthread_cond_broadcast(&combined->changed);
    return true;
}

static void recall_lookout(PsCombined *combined)
{
    combined->sockets->ops->kick(combined->sockets);
    LOCK(&combined->lock);
    while (combined->state == LOOKOUT_WAITING)
        pthread_cond_wait(&combined->changed, &combined->lock);
    combined->state = LOOKOUT_IDLE;
}

static void kick(PsTransport *base)
{
    PsTransport *leader = ((PsCombined *)base)->leader;
    leader->ops->kick(leader);
}

static void *dial(PsTransport *base, const char *address, PsChannelOwner owner)
{
    PsCombined *combined = (PsCombined *)base;
    PsCombinedChannel *inner = g_new(PsCombinedChannel, 1);
    inner->transport = transport_sockets_dials(address) ? combined->sockets : combined->grpc;
    inner->channel = inner->transport->ops->dial(inner->transport, address, owner);
    if (inner->transport != combined->leader)
        kick(base);
    return inner;
}

static uint8_t *reserve(PsTransport *base, void *object)
{
    const PsCombinedChannel *inner = object;
    return inner->transport->ops->reserve(inner->transport, inner->channel);
}

static void send_frame(PsTransport *base, void *object, size_t size)
{
    const PsCombinedChannel *inner = object;
    inner->transport->ops->send(inner->transport, inner->channel, size);
}

static void hang_up(PsTransport *base, void *object)
{
    g_autofree PsCombinedChannel *inner = object;
    inner->transport->ops->hang_up(inner->transport, inner->channel);
}

static bool is_connecting(PsTransport *base, void *object)
{
    const PsCombinedChannel *inner = object;
    return transport_is_connecting(inner->transport, inner->channel);
}

static char *peer_address(PsTransport *base, void *object)
{
    const PsCombinedChannel *inner = object;
    return transport_peer_address(inner->transport, inner->channel);
}

static void side_by_side(PsTransport *base, PsPiece *piece, void *object, size_t count)
{
    workers_run(((PsCombined *)base)->workers, piece, object, count);
}

static bool pass_file(PsTransport *base, void *object, int file)
{
    const PsCombinedChannel *inner = object;
    return transport_pass_file(inner->transport, inner->channel, file);
}

static PsHoles *holes(PsTransport *base, void *object)
{
    const PsCombinedChannel *inner = object;
    return transport_holes(inner->transport, inner->channel);
}

static void give_back(PsTransport *base, void *object)
{
    const PsCombinedChannel *inner = object;
    transport_give_back(inner->transport, inner->channel);
}

static void wait_for_event(PsTransport *base, PsTime timeout, bool eager)
{
    PsCombined *combined = (PsCombined *)base;
    if (combined->mixed)
        move_lookout(combined, LOOKOUT_IDLE, LOOKOUT_WAITING);
    PsTransport *leader = combined->leader;
    leader->ops->wait(leader, timeout, eager);
}

static void dispatch(PsTransport *base)
{
    PsCombined *combined = (PsCombined *)base;
    PsTransport *leader = combined->leader;
    leader->ops->dispatch(leader);
    if (combined->mixed && move_lookout(combined, LOOKOUT_DONE, LOOKOUT_IDLE))
        combined->sockets->ops->dispatch(combined->sockets);

    bool on_sockets = !combined->sockets->ops->is_idle(combined->sockets),
         on_grpc = !combined->grpc->ops->is_idle(combined->grpc);
    if (combined->mixed && !(on_sockets && on_grpc))
        recall_lookout(combined);
    combined->mixed = on_sockets && on_grpc;
    if (leader != (on_sockets && !on_grpc ? combined->sockets : combined->grpc)) {
        combined->leader = on_sockets && !on_grpc ? combined->sockets : combined->grpc;
        kick(base); /* an earlier kick may have gone to the old leader */
    }
}

static void free_transport(PsTransport *base)
{
    g_autofree PsCombined *combined = (PsCombined *)base;
    recall_lookout(combined);
    move_lookout(combined, LOOKOUT_IDLE, LOOKOUT_STOPPING);
    pthread_join(combined->lookout, NULL);
    combined->sockets->ops->free(combined->sockets);
    combined->grpc->ops->free(combined->grpc);
    workers_free(combined->workers);
}

PsTransport *transport_combined_new(const PsCertificates *certificates, unsigned n_threads)
{
    static const PsTransportOps table = {
        .dial = dial,
        .reserve = reserve,
        .send = send_frame,
        .hang_up = hang_up,
        .wait = wait_for_event,
        .dispatch = dispatch,
        .kick = kick,
        .now = transport_clock,
        .free = free_transport,
        .is_connecting = is_connecting,
        .peer_address = peer_address,
        .side_by_side = side_by_side,
        .pass_file = pass_file,
        .holes = holes,
        .give_back = give_back,
    };
    g_autoptr(PsWorkers) workers = workers_new(n_threads);
    PsTransport *sockets = transport_sockets_new(certificates, n_threads > 1 ? workers : NULL);
    if (!sockets)
        return NULL;
    g_autofree PsCombined *combined = g_new(PsCombined, 1);
    *combined = (PsCombined){
        .base = {&table},
        .sockets = sockets,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (!thread_start(&combined->lookout, "ps-lookout", look_out, combined)) {
        sockets->ops->free(sockets);
        return NULL;
    }
    combined->workers = g_steal_pointer(&workers);
    combined->leader = combined->grpc = transport_grpc_new(certificates);
    return &((PsCombined *)g_steal_pointer(&combined))->base;
}
