/* Serves the connections that have a socket of psd's own, which are those of rings and of tcp, on a few
 * threads. The main thread starts, ticks and stops the poller. */
#pragma once

#include "server/base/clock.h"

typedef struct PsPoller PsPoller;
typedef struct PsConnection PsConnection;

/* One thread at a time calls these, in *turns*: begin_turn(), any of the next three, and end_turn(). */
typedef struct {
    /* Optional. `was_readable` says that the socket has had news since the last turn. If the server
     * `is_crowded`, the turn is short and has no spinning, so the client is best woken once, at its end. */
    void (*begin_turn)(PsConnection *connection, bool was_readable, bool is_crowded);
    /* Serves about one frame. Returns PS_PENDING if there is nothing to do, and a failure if it is over. */
    PsStatus (*advance)(PsConnection *connection, PsError *error);
    /* Whether there is something to do again, after PS_PENDING. A thread that spins asks this. */
    bool (*is_ready)(PsConnection *connection);
    /* Called twice a second while `wants_rest` is set, unless the connection is busy. */
    void (*rest)(PsConnection *connection);
    /* Returns whether there is more to do. If not, the socket or `wake` must tell when there is. */
    bool (*end_turn)(PsConnection *connection);
    void (*free)(PsConnection *connection);
} PsConnectionOps;

struct PsConnection {
    const PsConnectionOps *ops;
    int socket;
    /* If this is set, the socket is watched only between turns, for the events that end_turn() leaves in
     * `awaited`. If not, it is a bell, which is always watched for input. */
    bool carries_frames;
    uint32_t awaited;
    bool is_admitted; /* a connection that is not admitted within 10 s is closed */
    bool wants_rest;

    /* The poller sets these. Any thread may call the function, also with the engine's locks held. */
    void (*wake)(void *object);
    void *object;
};

/* Makes a connection of a socket that was accepted, or closes the socket and returns NULL. */
typedef PsConnection *(*PsAccept)(void *object, int socket);

/* Stop the poller also after a failure. */
PsStatus poller_start(const PsClock *clock, unsigned n_threads, PsPoller **pollerp, PsError *error);
/* Takes over a non-blocking socket that listens. Only the main thread may call this. */
PsStatus poller_listen(PsPoller *poller, int socket, PsAccept accept, void *object, PsError *error);
/* Takes over a connection. Any thread may call this. */
void poller_adopt(PsPoller *poller, PsConnection *connection);
/* Call it a few times a second. */
void poller_tick(PsPoller *poller);
/* Closes every connection, and frees the poller. */
void poller_stop(PsPoller *poller);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsPoller, poller_stop)
