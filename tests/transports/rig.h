/* A transport, a real psd, and *lines* between them on which a test speaks frames. Every event is held to the
 * contract in client/core/transport.h. A failure ends the test. It belongs to the main thread. */
#pragma once

#include "client/transport/combined.h"
#include "client/transport/grpc.h"
#include "client/transport/sockets.h"
#include "common/wire/frame.h"
#include "common/wire/transports.h"
#include "support/cluster.h"

#define PATIENCE (60 * SECOND) /* turns a hang into a failure */

typedef struct {
    const char *name;
    PsTransport *(*make)(void);
    PsTransportKind kind;   /* of the test's lines */
    PsTransportKind beside; /* unless it is `kind`, a line of this kind is open too, to another psd */
} PsWay;

typedef struct PsRig PsRig;
typedef struct PsLine PsLine;

struct PsLine {
    PsRig *rig;
    void *channel; /* NULL once it is hung up */
    uint64_t client, sequence;
    GQueue answers;
    unsigned n_events;
    PsError broken;                 /* PS_OK until then */
    void (*on_event)(PsLine *line); /* called from within each */
};

struct PsRig {
    const PsWay *way;
    PsTransport *transport;
    PsCluster *server; /* NULL over mpi, where mpirun has started it */
    PsCluster *other_server;
    PsLine *bystander; /* the line to that one */
    GPtrArray *lines;
    char job[32];
    bool dispatching;
    const char *breach;
};

typedef struct {
    PsRecord record;
    _Alignas(8) uint8_t payload[];
} PsAnswer;

PsRig *rig_start(const PsWay *way);
void rig_stop(PsRig *rig);

/* One wait() and one dispatch(). */
void rig_poll(PsRig *rig, PsTime timeout);
/* Polls for so long. */
void rig_idle(PsRig *rig, PsTime duration);
/* Polls once, with a timeout that must not be what ends the wait. */
void rig_poll_before(PsRig *rig, PsTime deadline, const char *awaited);

#define POLL_UNTIL(rig, condition)                                           \
    for (PsTime poll_end = g_get_monotonic_time() + PATIENCE; !(condition);) \
    rig_poll_before(rig, poll_end, #condition)

/* The rig owns its lines. This one has an address for its kind, but has not been dialled. */
PsLine *line_new(PsRig *rig, PsTransportKind kind, const PsCluster *server, char **addressp);
void line_dial(PsLine *line, const char *address);
void line_hang_up(PsLine *line);
/* A line that has shaken hands and is an observer in the rig's job. */
PsLine *line_open(PsRig *rig, PsTransportKind kind);

uint8_t *line_try_reserve(PsLine *line);
void line_send(PsLine *line, size_t size);
/* Polls until there is room. */
void line_begin_frame(PsLine *line, PsFrameWriter *frame);
/* Gives the record the next sequence number, and returns that. With no payload, it is in place already. */
uint64_t line_add(PsLine *line, PsFrameWriter *frame, PsRecord record, const void *payload);
/* Sends a frame of one record. */
uint64_t line_post(PsLine *line, PsRecord record, const void *payload);
/* It asks for an offer of that kind, unless that is gRPC. */
void line_add_hello(PsLine *line, PsFrameWriter *frame, PsTransportKind wanted);

/* Polls for the next answer, which must be a success with this number. Free it with g_free(). */
PsAnswer *line_take(PsLine *line, uint64_t sequence);
void line_ping(PsLine *line);
/* Binds the number to a vector of zeros with the optimizer "add". */
void line_declare(PsLine *line, uint32_t number, int64_t length);
