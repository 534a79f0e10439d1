/* Carries frames, with faults, between the shards' end in network.c and the clients' end in host.c. */
#pragma once

#include "server/frontend/frames/exchange.h"
#include "simulation/network.h"

typedef struct {
    PsTime busy_until; /* when its last frame arrives */
    bool cut;
} PsDirection;

typedef struct {
    PsHost *host;
    PsNetwork *network;
    uint32_t shard;
    PsChannelOwner owner;
    PsExchange *exchange; /* NULL once the server has closed it */
    bool hung_up;         /* the owner hears no more */
    PsDirection up, down;
    uint64_t client;
    PsTime heard_at; /* by the server */
    GQueue unread;   /* of PsPacket, while the server is stopped or does not read */
} PsConnection;

/* A frame, or with no bytes the news that the connection has ended. */
typedef struct {
    PsConnection *connection;
    PsStatus status; /* with which it has */
    struct iovec bytes;
    PsTime sent_at;
} PsPacket;

/* Where either end writes the frame that it is about to send. */
extern _Alignas(8) uint8_t wire_outgoing[FRAME_CAPACITY];

PsTime wire_draw_delay(PsNetwork *network);
/* Sends the first `size` bytes of `wire_outgoing`, with no fault. */
PsPacket *wire_post(PsConnection *connection, PsDirection *direction, size_t size, PsTime delay);
/* As wire_post(), but the frame may be dropped or doubled. */
void wire_transmit(PsConnection *connection, PsDirection *direction, size_t size);
/* Traces the frame's records, and returns whether one is a step. */
bool wire_inspect(const PsConnection *connection, const struct iovec *bytes, const char *way);

/* Hands a new connection to its server, or breaks it if none listens. */
void network_accept(PsConnection *connection);
/* Each takes the PsPacket that has arrived at its end. */
void network_receive(void *object);
void host_receive(void *object);
