/* How a link gets a channel to its shard: it dials, shakes hands, and moves to shared memory if the server
 * offers that and it works (docs/protocol.md). A state machine that is handed events. Its link owns it. */
#pragma once

#include "client/runtime/config.h"
#include "common/wire/message.h"

/* What a route tells its link. It is closed before `broken`. */
typedef struct {
    void (*opened)(void *object, size_t credit);
    PsChannelOwner channel; /* whose object opened() gets too; frames come only once it is open */
} PsRouteOwner;

/* Who is calling, which the lanes to one shard share. */
typedef struct {
    uint32_t shard;
    uint64_t client;
    uint64_t start; /* of the server; 0 before the first handshake */
} PsCaller;

typedef struct {
    PsTransport *transport;
    const PsConfig *config;
    PsRouteOwner owner;
    PsCaller *caller;
    uint32_t lane;

    void *channel;        /* NULL while it is closed */
    void *trial;          /* through shared memory, until that has answered */
    PsTransportKind kind; /* of the channel */
    bool open, wants_hello, had_shm;
    size_t credit;
} PsRoute;

void route_dial(PsRoute *route);
/* As a transport's is_connecting(). */
bool route_is_connecting(const PsRoute *route);
/* Sends the handshake if `wants_hello` and there is room. */
void route_greet(PsRoute *route);
void route_close(PsRoute *route);

/* Reads the status of an answer, whose payload is then the message. */
PsStatus answer_status(const PsRecord *record, PsReader payload, PsError *error);
/* As message_unpack(). */
void *answer_unpack(const ProtobufCMessageDescriptor *type, PsReader payload, PsError *error);
