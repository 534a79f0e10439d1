/* A thread can sleep in only one of the two transports, the *leader*. While both have channels, the leader is
 * gRPC, and a *lookout* thread waits on the rings and kicks gRPC when they have something. So a client whose
 * shards are all on this host, or all elsewhere, pays nothing for the other kind.
 *
 * The lookout only calls the rings' wait(), and the thread that drives the client calls their dispatch()
 * afterwards. `lock` covers only that hand-over. It may be taken with the client locked, and the lookout
 * never takes the client's lock. */
#include "client/transport/combined.h"

#include "client/transport/clock.h"
#include "client/transport/grpc.h"
#include "client/transport/rings.h"
#include "common/base/thread.h"

typedef enum {
    LOOKOUT_IDLE,
    LOOKOUT_WAITING,
    LOOKOUT_DONE, /* the rings' dispatch() is due */
    LOOKOUT_STOPPING,
} PsLookoutState;

typedef struct {
    PsTransport base;
    PsTransport *grpc, *rings;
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
        combined->rings->ops->wait(combined->rings, NEVER, false);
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
    combined->rings->ops->kick(combined->rings);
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
    inner->transport = transport_rings_dials(address) ? combined->rings : combined->grpc;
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
        combined->rings->ops->dispatch(combined->rings);

    bool near = !combined->rings->ops->is_idle(combined->rings),
         far = !combined->grpc->ops->is_idle(combined->grpc);
    if (combined->mixed && !(near && far))
        recall_lookout(combined);
    combined->mixed = near && far;
    if (leader != (near && !far ? combined->rings : combined->grpc)) {
        combined->leader = near && !far ? combined->rings : combined->grpc;
        kick(base); /* an earlier kick may have gone to the old leader */
    }
}

static void free_transport(PsTransport *base)
{
    g_autofree PsCombined *combined = (PsCombined *)base;
    recall_lookout(combined);
    move_lookout(combined, LOOKOUT_IDLE, LOOKOUT_STOPPING);
    pthread_join(combined->lookout, NULL);
    combined->rings->ops->free(combined->rings);
    combined->grpc->ops->free(combined->grpc);
}

PsTransport *transport_combined_new(const PsCertificates *certificates)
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
    };
    PsTransport *rings = transport_rings_new();
    if (!rings)
        return NULL;
    g_autofree PsCombined *combined = g_new(PsCombined, 1);
    *combined = (PsCombined){
        .base = {&table},
        .rings = rings,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .changed = PTHREAD_COND_INITIALIZER,
    };
    if (!thread_start(&combined->lookout, "ps-lookout", look_out, combined)) {
        rings->ops->free(rings);
        return NULL;
    }
    combined->leader = combined->grpc = transport_grpc_new(certificates);
    return &((PsCombined *)g_steal_pointer(&combined))->base;
}
