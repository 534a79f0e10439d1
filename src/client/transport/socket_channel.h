/* One channel of sockets.c, as ring_channel.c and tcp_channel.c fill it in. The client's lock guards it,
 * except where it says that wait() looks. */
#pragma once

#include "client/core/transport.h"

typedef struct PsSocketChannel PsSocketChannel;

typedef struct {
    uint8_t *(*reserve)(PsSocketChannel *channel);
    void (*send)(PsSocketChannel *channel, size_t size);
    /* Delivers one frame at most, so that the owner can send in between. `events` are those that the last
     * poll found. A failure ends the channel. */
    PsStatus (*advance)(PsSocketChannel *channel, short events, PsError *error);
    /* Called at `due`, which it moves on. A failure ends the channel. */
    PsStatus (*expire)(PsSocketChannel *channel, PsTime now, PsError *error);
    void (*free)(PsSocketChannel *channel);

    /* For wait(): whether there is news that a poll does not show. */
    bool (*has_news)(PsSocketChannel *channel);
    /* For wait(), if the socket is silent unless it is asked to tell of news; else NULL. */
    void (*doze)(PsSocketChannel *channel, bool dozes);

    /* As in PsTransportOps, and optional. */
    bool (*pass_file)(PsSocketChannel *channel, int file);
    PsHoles *(*holes)(PsSocketChannel *channel);
    void (*give_back)(PsSocketChannel *channel);
} PsSocketChannelOps;

struct PsSocketChannel {
    const PsSocketChannelOps *ops;
    PsChannelOwner owner;
    int socket;            /* -1 if the dial failed */
    _Atomic short awaited; /* the events to poll for; wait() looks */
    bool is_connecting;
    PsTime due; /* or NEVER */

    /* For sockets.c. */
    PsError failure;
    bool reported, hung_up;
};
