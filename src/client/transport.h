/* What carries frames between a client and its shards. A client has one transport, with one channel a shard.
 *
 * The contract
 *   - A channel delivers whole frames, in order, until it breaks. What was sent last may then be lost.
 *   - Every function but wait(), kick() and now() is called with the client locked, and does not block.
 *   - Events reach a channel's owner only from dispatch(). The owner may call any function from there.
 *   - No event follows `broken` or hang_up(). Only the owner hangs up, also after `broken`.
 *   - No memory of the owner's is kept: frames are written into the transport's, and read from it. */
#pragma once

#include "common/error.h"
#include "common/reader.h"

typedef struct {
    /* The frame's bytes are valid during the call. */
    void (*received)(void *object, PsReader frame);
    /* PS_UNAVAILABLE or PS_INJECTED if it is worth dialling again. `blamed` has a bit for each kind of
     * operation that fails if resends are off. */
    void (*broken)(void *object, const PsError *why, uint32_t blamed);
    void *object;
} PsChannelOwner;

typedef struct PsTransport PsTransport;

typedef struct {
    /* Returns a channel at once. A failure to connect is a `broken` event. */
    void *(*dial)(PsTransport *transport, const char *address, PsChannelOwner owner);
    /* FRAME_CAPACITY bytes for the next frame; NULL if there is no room before the next dispatch(). */
    uint8_t *(*reserve)(PsTransport *transport, void *channel);
    /* Follows every successful reserve(). A size of 0 sends nothing. */
    void (*send)(PsTransport *transport, void *channel, size_t size);
    void (*hang_up)(PsTransport *transport, void *channel);

    /* Sleeps until there is something to dispatch, or until kicked. One thread at a time calls wait() and
     * then dispatch(). */
    void (*wait)(PsTransport *transport, PsTime timeout);
    void (*dispatch)(PsTransport *transport);
    /* Ends the current wait(), or else the next. Called with the client locked. */
    void (*kick)(PsTransport *transport);
    PsTime (*now)(PsTransport *transport);
    /* After all channels have been hung up. */
    void (*free)(PsTransport *transport);
} PsTransportOps;

struct PsTransport {
    const PsTransportOps *ops;
};

PsTransport *transport_grpc_new(void);
