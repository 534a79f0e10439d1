/* What carries frames between a client and its shards. A client has one transport, with a channel for each of
 * its links. tests/transports holds every transport to this.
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
    /* PS_UNAVAILABLE or PS_INJECTED if it is worth dialling again. `blamed` has a bit for each kind of
     * operation that fails if resends are off. */
    void (*broken)(void *object, const PsError *why, uint64_t blamed);
    void *object;
} PsChannelOwner;

#define BLAME_ALL UINT64_MAX

typedef struct PsTransport PsTransport;

typedef struct {
    /* Returns a channel at once. A failure to connect is a `broken` event, by the first frame. */
    void *(*dial)(PsTransport *transport, const char *address, PsChannelOwner owner);
    /* FRAME_CAPACITY bytes for the next frame. After NULL, wait() ends once there may be room. */
    uint8_t *(*reserve)(PsTransport *transport, void *channel);
    /* Follows every successful reserve(). A size of 0 sends nothing. */
    void (*send)(PsTransport *transport, void *channel, size_t size);
    void (*hang_up)(PsTransport *transport, void *channel);

    /* Sleeps until there is something to dispatch, or until kicked; it may also end early. One thread at a
     * time calls wait() and then dispatch(). It is `eager` if a caller waits for an answer. */
    void (*wait)(PsTransport *transport, PsTime timeout, bool eager);
    void (*dispatch)(PsTransport *transport);
    /* Ends the current wait(), or else the next unless a dispatch() comes first. Any thread may call it. */
    void (*kick)(PsTransport *transport);
    PsTime (*now)(PsTransport *transport);
    /* After all channels have been hung up. */
    void (*free)(PsTransport *transport);
    /* For the switchboard: whether nothing is left of any channel, so that it needs no more wait(). */
    bool (*is_idle)(PsTransport *transport);
    /* Whether it is still looking the host up or trying its addresses. That ends by itself, with an end of
     * wait(), and only the transport knows how long it may take. NULL if a dial connects at once. */
    bool (*is_connecting)(PsTransport *transport, void *channel);
} PsTransportOps;

struct PsTransport {
    const PsTransportOps *ops;
};

static inline PsTime transport_clock(PsTransport *transport)
{
    return g_get_monotonic_time();
}

static inline bool transport_is_connecting(PsTransport *transport, void *channel)
{
    return transport->ops->is_connecting && transport->ops->is_connecting(transport, channel);
}

/* In PEM. Without roots there is no TLS, and the other two may be NULL. */
typedef struct {
    char *roots, *chain, *key;
} PsCertificates;

/* It dials HOST:PORT and unix:PATH. `certificates` may be NULL; else each dial uses what they are then. */
PsTransport *transport_grpc_new(const PsCertificates *certificates);
/* It dials a server's offer of shm, and a shard in an MPI job. NULL if the system refuses it a file. */
PsTransport *transport_rings_new(void);
/* It dials any of these. Likewise. */
PsTransport *switchboard_new(const PsCertificates *certificates);

bool transport_rings_dials(const char *address);
