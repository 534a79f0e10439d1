/* gRPC and rings as one transport. A thread can sleep in only one of them, the *leader*. While both have
 * channels that is gRPC, and a *lookout* thread waits on the rings and kicks it. So a client whose shards are
 * all near, or all far, pays nothing for the other kind. */
#include "client/core/transport.h"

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
    PsTransport *_Atomic leader; /* these two change only in dispatch() */
    bool mixed;

    pthread_t lookout;
    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    PsLookoutState state;
} PsSwitchboard;

typedef struct {
    PsTransport *transport;
    void *channel;
} PsLine;

static void *look_out(void *object)
{
    PsSwitchboard *board = object;
    LOCK(&board->lock);
    while (board->state != LOOKOUT_STOPPING) {
        if (board->state != LOOKOUT_WAITING) {
            pthread_cond_wait(&board->changed, &board->lock);
            continue;
        }
        pthread_mutex_unlock(&board->lock);
        board->rings->ops->wait(board->rings, NEVER, false);
        pthread_mutex_lock(&board->lock);
        board->state = LOOKOUT_DONE;
        pthread_cond_broadcast(&board->changed);
        board->grpc->ops->kick(board->grpc);
    }
    return NULL;
}

/* Returns whether the lookout's state was `from`, and is now `to`. */
static bool move_lookout(PsSwitchboard *board, PsLookoutState from, PsLookoutState to)
{
    LOCK(&board->lock);
    if (board->state != from)
        return false;
    board->state = to;
    if (to != LOOKOUT_IDLE)
        pthread_cond_broadcast(&board->changed);
    return true;
}

static void recall_lookout(PsSwitchboard *board)
{
    board->rings->ops->kick(board->rings);
    LOCK(&board->lock);
    while (board->state == LOOKOUT_WAITING)
        pthread_cond_wait(&board->changed, &board->lock);
    board->state = LOOKOUT_IDLE;
}

static void kick(PsTransport *base)
{
    PsTransport *leader = ((PsSwitchboard *)base)->leader;
    leader->ops->kick(leader);
}

static void *dial(PsTransport *base, const char *address, PsChannelOwner owner)
{
    PsSwitchboard *board = (PsSwitchboard *)base;
    PsLine *line = g_new(PsLine, 1);
    line->transport = transport_rings_dials(address) ? board->rings : board->grpc;
    line->channel = line->transport->ops->dial(line->transport, address, owner);
    if (line->transport != board->leader)
        kick(base);
    return line;
}

static uint8_t *reserve(PsTransport *base, void *object)
{
    const PsLine *line = object;
    return line->transport->ops->reserve(line->transport, line->channel);
}

static void send_frame(PsTransport *base, void *object, size_t size)
{
    const PsLine *line = object;
    line->transport->ops->send(line->transport, line->channel, size);
}

static void hang_up(PsTransport *base, void *object)
{
    g_autofree PsLine *line = object;
    line->transport->ops->hang_up(line->transport, line->channel);
}

static bool is_connecting(PsTransport *base, void *object)
{
    const PsLine *line = object;
    return transport_is_connecting(line->transport, line->channel);
}

static void wait_for_event(PsTransport *base, PsTime timeout, bool eager)
{
    PsSwitchboard *board = (PsSwitchboard *)base;
    if (board->mixed)
        move_lookout(board, LOOKOUT_IDLE, LOOKOUT_WAITING);
    PsTransport *leader = board->leader;
    leader->ops->wait(leader, timeout, eager);
}

static void dispatch(PsTransport *base)
{
    PsSwitchboard *board = (PsSwitchboard *)base;
    PsTransport *leader = board->leader;
    leader->ops->dispatch(leader);
    if (board->mixed && move_lookout(board, LOOKOUT_DONE, LOOKOUT_IDLE))
        board->rings->ops->dispatch(board->rings);

    bool near = !board->rings->ops->is_idle(board->rings), far = !board->grpc->ops->is_idle(board->grpc);
    if (board->mixed && !(near && far))
        recall_lookout(board);
    board->mixed = near && far;
    if (leader != (near && !far ? board->rings : board->grpc)) {
        board->leader = near && !far ? board->rings : board->grpc;
        kick(base); /* one may have gone to the old leader */
    }
}

static void free_transport(PsTransport *base)
{
    g_autofree PsSwitchboard *board = (PsSwitchboard *)base;
    recall_lookout(board);
    move_lookout(board, LOOKOUT_IDLE, LOOKOUT_STOPPING);
    pthread_join(board->lookout, NULL);
    board->rings->ops->free(board->rings);
    board->grpc->ops->free(board->grpc);
}

PsTransport *switchboard_new(const PsCertificates *certificates)
{
    static const PsTransportOps table = {
        dial,     reserve, send_frame,      hang_up,        wait_for_event,
        dispatch, kick,    transport_clock, free_transport, .is_connecting = is_connecting};
    PsTransport *rings = transport_rings_new();
    if (!rings)
        return NULL;
    g_autofree PsSwitchboard *board = g_new(PsSwitchboard, 1);
    *board = (PsSwitchboard){
        {&table}, .rings = rings, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (!thread_start(&board->lookout, "ps-lookout", look_out, board)) {
        rings->ops->free(rings);
        return NULL;
    }
    board->leader = board->grpc = transport_grpc_new(certificates);
    return &((PsSwitchboard *)g_steal_pointer(&board))->base;
}
