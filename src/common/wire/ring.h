/* One end of a connection through shared memory (docs/protocol.md). Each direction has a few slots of a frame
 * each, which the writer fills in place and the reader reads in place. A Unix socket goes with it: it brings
 * the memory, rings the bell of an end that dozes, and closes when the peer dies.
 *
 * The peer can write all of the memory at any time. So an end keeps its own counts, checks the peer's, and
 * copies what it is going to check. A frame counts only once it is whole.
 *
 * One thread at a time may use an end. Beside it, one more may use the functions under "Waiting". */
#pragma once

#include <sys/uio.h>

#include "common/base/error.h"

#define RING_SLOTS 4
#define RING_REST (500 * MILLISECOND)

typedef struct {
    int socket;                  /* it does not block */
    struct PsRingHeader *header; /* NULL until the memory has come */
    unsigned side;
    _Atomic uint32_t n_sent, n_taken;
    atomic_bool wants_room;
    bool used, holds_pages;
} PsRing;

/* An end with no memory yet. It takes over the socket, which may be -1. */
#define RING_ON(socket) ((PsRing){(socket)})

/* The server's end makes the memory and sends it. The client's gets PS_PENDING until it has come. */
PsStatus ring_offer(PsRing *ring, PsError *error);
PsStatus ring_accept(PsRing *ring, PsError *error);
/* Two ends within one process. Clear both also after a failure. */
PsStatus ring_pair(PsRing *server, PsRing *client, PsError *error);
/* The same, but the client's end has yet to accept. Until then it is a mere socket, which may go to another
 * process. */
PsStatus ring_offer_pair(PsRing *server, PsRing *client, PsError *error);
void ring_clear(PsRing *ring);

/* FRAME_CAPACITY bytes for the next frame. If it is NULL, the end *wants room* until that has come. */
uint8_t *ring_reserve(PsRing *ring);
void ring_send(PsRing *ring, size_t size);

/* The oldest frame, which stays until it is consumed. PS_PENDING if there is none. */
PsStatus ring_peek(PsRing *ring, struct iovec *frame, PsError *error);
void ring_consume(PsRing *ring);

/* Call it every RING_REST, for as long as `holds_pages`, and not between reserving and sending. It frees the
 * pages that this end has written, if it has sent no large frame since the last time. */
void ring_rest(PsRing *ring);

/* ---- Waiting ---- */

bool ring_has_frame(const PsRing *ring);
bool ring_has_room(const PsRing *ring);
/* While an end dozes, its socket becomes readable when a frame comes, or room that it wants. Look once more
 * after beginning to doze. */
void ring_doze(PsRing *ring, bool dozes);
/* Empties the socket. Returns false if the peer has closed it. */
bool ring_answer_bell(PsRing *ring);
