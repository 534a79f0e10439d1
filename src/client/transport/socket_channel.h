/* One channel of sockets.c, as ring_channel.c and tcp_channel.c fill it in. The client's lock guards it,
 * except where it says that wait() looks. */
#pragma once

#include "client/core/transport.h"

typedef struct PsSocketChannel PsSocketChannel;

typedef struct {
    uint8_t *(*reserve)(PsSocketChannel *channel);
    void (*send)(PsSocketChannel *channel, size_t size);
    /* Does what the poll's `events` allow, and gives the next frame if one is whole; else PS_PENDING. Each
     * dispatch() takes one frame at most, so that the owner can send in between. A failure ends the channel.
     */
    PsStatus (*fetch)(PsSocketChannel *channel, PsReader *framep, PsError *error);
    /* Follows each frame. */
    void (*consume)(PsSocketChannel *channel);
    /* Whether the next fetch(), or the frame that it gives, is likely to be large. */
    bool (*is_in_bulk)(PsSocketChannel *channel);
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

    short events; /* that the last poll found */

    /* For sockets.c. */
    bool is_fetched, has_frame; /* in this dispatch() */
    PsReader frame;
    PsError failure;
    bool reported, hung_up;
};
