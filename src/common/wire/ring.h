/* One end of a connection through shared memory (docs/protocol.md). Each direction has a few slots of a frame
 * each, which the writer fills in place and the reader reads in place. A Unix socket goes with the memory: it
 * carries the memory's file to the client, serves as the bell that wakes a dozing end, and closes when the
 * peer dies. ring.c explains the rules.
 *
 * One thread at a time may use an end. Beside that thread, one more may use the functions under "Waiting". */
#pragma once

#include <sys/uio.h>

#include "common/base/error.h"

#define RING_SLOTS 4
#define RING_REST (500 * MILLISECOND)

typedef struct {
    int socket;                  /* non-blocking */
    int passed;                  /* the last file that came with a bell, until it is taken; or -1 */
    struct PsRingHeader *header; /* NULL until the memory has come */
    unsigned side;               /* 0 for the end that made the memory, and 1 for the other */
    _Atomic uint32_t n_sent, n_taken;
    atomic_bool wants_room;
    bool holds_bell, owes_bell; /* see ring_hold_bell() */
    bool small;                 /* this end offered a small ring, and has not enlarged it */
    bool sent_large;            /* a large frame was sent since the last ring_rest() */
    bool holds_pages;           /* this end has written pages that ring_rest() has yet to free */
} PsRing;

/* An end with no memory yet. It takes over the socket, which may be -1. */
#define RING_ON(file) ((PsRing){.socket = (file), .passed = -1})

/* The server's end makes the memory and sends it. */
PsStatus ring_offer(PsRing *ring, PsError *error);
/* The client's end maps the memory. Returns PS_PENDING until the memory has come. */
PsStatus ring_accept(PsRing *ring, PsError *error);
/* Two ends within one process. Clear both also after a failure. */
PsStatus ring_pair(PsRing *server, PsRing *client, PsError *error);
/* As ring_pair(), but the client's end has yet to accept. Until then that end is a mere socket, which may go
 * to another process. */
PsStatus ring_offer_pair(PsRing *server, PsRing *client, PsError *error);
void ring_clear(PsRing *ring);

/* FRAME_CAPACITY bytes for the next frame, or NULL if no slot is free. After NULL, the end *wants room* until
 * a later call succeeds. */
uint8_t *ring_reserve(PsRing *ring);
void ring_send(PsRing *ring, size_t size);

/* The oldest frame, which stays until it is consumed. PS_PENDING if there is none. */
PsStatus ring_peek(PsRing *ring, struct iovec *frame, PsError *error);
void ring_consume(PsRing *ring);

/* While the bell is held, a dozing peer is not woken for each frame, but once when the bell is let go. */
void ring_hold_bell(PsRing *ring, bool holds);

/* Hands the peer a file, which it takes when it reads a later frame. */
bool ring_pass_file(PsRing *ring, int file);
/* Returns -1 if none has come. */
int ring_take_file(PsRing *ring);

/* ---- Memory ---- */

/* Frees the pages that this end has written, unless it has sent a large frame since the last call. Call it
 * every RING_REST while `holds_pages` is set, and never between ring_reserve() and ring_send(). */
void ring_rest(PsRing *ring);

/* The most memory that a full ring can occupy, and what a small ring occupies beside its frames in flight. */
size_t ring_full_footprint(void);
size_t ring_small_footprint(void);

/* The rest is for the server's end. A *small* ring carries one frame at a time in each direction, and keeps
 * no page of a frame that has been read. */
PsStatus ring_offer_small(PsRing *ring, PsError *error);
/* Makes a small ring a full one. */
void ring_enlarge(PsRing *ring);
/* Takes the frames in flight out of this process's resident memory. They keep their bytes and addresses. */
void ring_unmap_frames(PsRing *ring);

/* ---- Waiting ---- */

bool ring_has_frame(const PsRing *ring);
bool ring_has_room(const PsRing *ring);
/* While an end dozes, its socket becomes readable when a frame comes, or when room comes that the end wants.
 * After beginning to doze, check once more for a frame and for room before sleeping. */
void ring_doze(PsRing *ring, bool dozes);
/* Empties the socket. Returns false if the peer has closed it. */
bool ring_answer_bell(PsRing *ring);
