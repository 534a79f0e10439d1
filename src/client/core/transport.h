/* What carries frames between a client and its shards. A client has one transport, with a channel for each of
 * its links. The files in core/ reach the network and the clock only through this table. transport/ and
 * the simulation fill it in, and tests/transports holds every transport to the contract.
 *
 * The contract
 *   - A channel delivers whole frames, in order, until it breaks. What was sent last may then be lost.
 *   - Every function but wait(), kick() and now() is called with the client locked, and does not block.
 *   - Within side_by_side(), and within dispatch() for place() and decode(), several threads may work under
 * that one hold of the lock, each on a channel of its own.
 *   - Events reach a channel's owner only from dispatch(). The owner may call any function from there.
 *   - No event follows `broken` or hang_up(). Only the owner hangs up, also after `broken`.
 *   - Frames are written into the transport's memory, and read from it. The exception is a payload that has a
 *     hole (holes.h): the transport *borrows* the owner's memory for it, until the frame has left or has been
 *     received, or until give_back() or hang_up(). */
#pragma once

#include "common/wire/frame.h"

typedef struct {
    /* The frame's bytes are valid during the call. */
    void (*received)(void *object, PsReader frame);
    /* `why` is PS_UNAVAILABLE or PS_INJECTED if dialling again may help. `blamed` has a bit for each kind of
     * operation that fails if resends are off. */
    void (*broken)(void *object, const PsError *why, uint64_t blamed);
    void *object;
    /* Optional: where the payload of a record that is yet to be received belongs, or NULL. */
    void *(*place)(void *object, const PsRecord *record);
    /* Optional: may be called ahead of `received`, to copy the frame's values to where they belong. */
    void (*decode)(void *object, PsReader frame);
} PsChannelOwner;

#define BLAME_ALL UINT64_MAX

#define MIN_BULK (64 * KIB) /* of a frame that is worth another thread */

/* One of several pieces of work. */
typedef void PsPiece(void *object, size_t index);

typedef struct PsTransport PsTransport;

typedef struct {
    /* Returns a channel at once. A failure to connect is a `broken` event, by the first frame. */
    void *(*dial)(PsTransport *transport, const char *address, PsChannelOwner owner);
    /* Returns FRAME_CAPACITY bytes for the next frame. If it returns NULL, wait() ends once there may be
     * room. */
    uint8_t *(*reserve)(PsTransport *transport, void *channel);
    /* Follows every successful reserve(). A size of 0 sends nothing. */
    void (*send)(PsTransport *transport, void *channel, size_t size);
    void (*hang_up)(PsTransport *transport, void *channel);

    /* Sleeps until there is something to dispatch, or until kicked; it may also end early. One thread at a
     * time calls wait() and then dispatch(). `eager` says that a caller waits for an answer, so spinning
     * pays. */
    void (*wait)(PsTransport *transport, PsTime timeout, bool eager);
    void (*dispatch)(PsTransport *transport);
    /* Ends the current wait(), or else the next unless a dispatch() comes first. Any thread may call it. */
    void (*kick)(PsTransport *transport);
    PsTime (*now)(PsTransport *transport);
    /* Called after all channels have been hung up. */
    void (*free)(PsTransport *transport);
    /* For transport/combined.c: whether nothing is left of any channel, so that the transport needs no more
     * wait(). */
    bool (*is_idle)(PsTransport *transport);
    /* Whether the channel is still looking the host up or trying its addresses. Connecting ends by itself,
     * and ends a wait(), and only the transport knows how long it may take. NULL if a dial connects at once.
     */
    bool (*is_connecting)(PsTransport *transport, void *channel);
    /* Optional: the IP address from which the channel has received a frame, or NULL. Free it with g_free().
     */
    char *(*peer_address)(PsTransport *transport, void *channel);

    /* Optional: runs the pieces on several threads. Each may reserve and send on a channel of its own. */
    void (*side_by_side)(PsTransport *transport, PsPiece *piece, void *object, size_t count);

    /* Optional: hands the server a file, for an operation in the frame that has been reserved. */
    bool (*pass_file)(PsTransport *transport, void *channel, int file);

    /* Optional: where to list the holes of the frame that has been reserved; NULL if it can have none. */
    PsHoles *(*holes)(PsTransport *transport, void *channel);
    /* Goes with holes(). It makes the transport copy what it still needs of all that it has borrowed. */
    void (*give_back)(PsTransport *transport, void *channel);
} PsTransportOps;

struct PsTransport {
    const PsTransportOps *ops;
};

static inline bool transport_is_connecting(PsTransport *transport, void *channel)
{
    return transport->ops->is_connecting && transport->ops->is_connecting(transport, channel);
}

static inline char *transport_peer_address(PsTransport *transport, void *channel)
{
    return transport->ops->peer_address ? transport->ops->peer_address(transport, channel) : NULL;
}

static inline bool transport_pass_file(PsTransport *transport, void *channel, int file)
{
    return transport->ops->pass_file && transport->ops->pass_file(transport, channel, file);
}

static inline PsHoles *transport_holes(PsTransport *transport, void *channel)
{
    return transport->ops->holes ? transport->ops->holes(transport, channel) : NULL;
}

static inline void transport_give_back(PsTransport *transport, void *channel)
{
    if (transport->ops->give_back)
        transport->ops->give_back(transport, channel);
}
