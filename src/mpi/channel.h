/* This process's half of one connection. It holds one end of a ring, whose other end is its *user's*: a
 * client or psd. Frames are sent straight from the ring's slots and received straight into them, one at a
 * time in each direction. A receive is begun only when there is a slot for it, so a user that does not read
 * holds up no other channel. Only the module's thread may touch a channel. */
#pragma once

#include "common/wire/ring.h"
#include "mpi/headers.h"

/* MPI buffers small messages without a bound. So one frame in this many is sent synchronously, and no more
 * than this many can be waiting for a slot. */
#define MAX_ANNOUNCED 16

typedef struct {
    GList node; /* among the bridge's channels */
    PsMpiHeaders *headers;
    int remote;
    uint32_t number;
    PsRing ring;

    MPI_Request sending, receiving;
    uint32_t n_sent;
    uint32_t sizes[MAX_ANNOUNCED], n_announced, n_begun; /* of the remote's frames */
    uint32_t receiving_size;
    void *discarded; /* where a frame that is dropped is received */

    bool user_gone;   /* frames for the user are dropped; those that it wrote are still sent */
    bool cut;         /* as `user_gone`, and the user's remaining frames are dropped too */
    bool remote_left; /* the remote waits for this channel to end, so a frame that finds no slot is dropped */
    bool sent_hang_up, got_hang_up;
} PsMpiChannel;

/* Takes over the ring, which may have no memory if the channel is cut at once. */
PsMpiChannel *channel_new(PsMpiHeaders *headers, int remote, uint32_t number, const PsRing *ring);
/* The channel's user then sees a hang-up. */
void channel_free(PsMpiChannel *channel);

/* Takes a HEADER_FRAME or a HEADER_HANG_UP. */
void channel_take_header(PsMpiChannel *channel, PsMpiHeader header);
void channel_cut(PsMpiChannel *channel);

/* Does what can be done without blocking, and returns whether that was anything. */
bool channel_advance(PsMpiChannel *channel);
bool channel_is_transferring(const PsMpiChannel *channel);
/* Both sides have hung up, and MPI holds none of the channel's memory. */
bool channel_is_over(const PsMpiChannel *channel);
