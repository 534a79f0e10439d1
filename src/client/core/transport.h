/* What carries frames between a client and its shards. A client has one transport, with a channel for each of
 * its links. The files in core/ reach the network and the clock only through this table. transport/ and
 * the simulation fill it in, and tests/transports holds every transport to the contract.
 *
 * The contract
 *   - A channel delivers whole frames, in order, until it breaks. What was sent last may then be lost.
 *   - Every function but wait(), kick() and now() is called with the client locked, and does not block.
 *   - Events reach a channel's owner only from dispatch(). The owner may call any function from there.
 *   - No event follows `broken` or hang_up(). Only the owner hangs up, also after `broken`.
 *   - No memory of the owner's is kept: frames are written into the transport's, and read from it. */
#pragma once

#include "common/base/error.h"
#include "common/base/reader.h"

typedef struct {
    /* The frame's bytes are valid during the call. */
    void (*received)(void *object, PsReader frame);
    /* `why` is PS_UNAVAILABLE or PS_INJECTED if dialling again may help. `blamed` has a bit for each kind of
     * operation that fails if resends are off. */
    void (*broken)(void *object, const PsError *why, uint64_t blamed);
    void *object;
} PsChannelOwner;

#define BLAME_ALL UINT64_MAX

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
} PsTransportOps;

struct PsTransport {
    const PsTransportOps *ops;
};

static inline bool transport_is_connecting(PsTransport *transport, void *channel)
{
    return transport->ops->is_connecting && transport->ops->is_connecting(transport, channel);
}
