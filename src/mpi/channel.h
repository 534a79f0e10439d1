/* This process's half of one connection. It holds one end of a ring, whose other end is its *user's*: a
 * client or psd. Frames are sent straight from the ring's slots and received straight into them, one at a
 * time in each direction. A receive is begun only when there is a slot for it, so a user that does not read
 * holds up no other channel. Only the module's thread may touch a channel. */
#pragma once

#include "common/wire/ring.h"
#include "mpi/post.h"

/* MPI buffers small messages without a bound. So one frame in this many is sent synchronously, and no more
 * than this many can be waiting for a slot. */
#define CHANNEL_WINDOW 16

typedef struct {
    GList node; /* the bridge's */
    PsPost *post;
    int peer;
    uint32_t number;
    PsRing ring;

    MPI_Request sending, receiving;
    uint32_t n_sent;
    uint32_t sizes[CHANNEL_WINDOW], n_announced, n_begun; /* of the peer's frames */
    uint32_t receiving_size;
    void *bin; /* where a frame that is dropped is received */

    bool user_gone;           /* frames for it are dropped; those that it wrote are still sent */
    bool cut;                 /* nor are any more sent */
    bool peer_left;           /* its process waits for this channel to end, so it cannot wait for a slot */
    bool said_bye, heard_bye; /* the hang-ups */
} PsMpiChannel;

/* It takes over the ring, which may have no memory if the channel is cut at once. */
PsMpiChannel *channel_new(PsPost *post, int peer, uint32_t number, const PsRing *ring);
/* Its user sees a hang-up. */
void channel_free(PsMpiChannel *channel);

/* Takes a HEADER_FRAME or a HEADER_HANG_UP. */
void channel_hear(PsMpiChannel *channel, PsMpiHeader header);
void channel_cut(PsMpiChannel *channel);

/* Does what can be done without blocking, and returns whether that was anything. */
bool channel_advance(PsMpiChannel *channel);
bool channel_is_transferring(const PsMpiChannel *channel);
/* Both sides have hung up, and MPI holds none of its memory. */
bool channel_is_over(const PsMpiChannel *channel);
