/* How a link gets a channel to its shard. The dialer dials, shakes hands, and moves to shared memory if the
 * server offers that and a trial channel answers (docs/protocol.md). From then on it passes the channel's
 * events to the link. It is a state machine that is handed events, and its link owns it. */
#pragma once

#include "client/core/config.h"
#include "client/core/transport.h"
#include "common/wire/frame.h"
#include "common/wire/message.h"

/* What a dialer tells its link. */
typedef struct {
    /* The handshake is done. `object` is that of `channel`. */
    void (*opened)(void *object, size_t credit);
    /* Frames come only after opened(). The dialer has closed itself before it calls broken(). */
    PsChannelOwner channel;
} PsDialerOwner;

/* Which client is calling which server. The lanes to one shard share one. */
typedef struct {
    uint32_t shard;
    uint64_t client; /* the client's random identity */
    uint64_t start;  /* the identity of the server's process; 0 before the first handshake */
} PsCaller;

typedef struct {
    PsTransport *transport;
    const PsCoreConfig *config;
    PsDialerOwner owner;
    PsCaller *caller;
    uint32_t lane;

    void *channel;        /* NULL while the dialer is closed */
    void *trial;          /* a channel through shared memory that has not answered yet, or NULL */
    PsTransportKind kind; /* of `channel` */
    bool open, wants_hello;
    bool had_shm, has_lost_trial; /* in any dial so far */
    size_t credit;                /* how many bytes of writes the server lets be unanswered */
} PsDialer;

void dialer_dial(PsDialer *dialer);
/* As a transport's is_connecting(). */
bool dialer_is_connecting(const PsDialer *dialer);
/* Sends the handshake if `wants_hello` is set and the channel has room. */
void dialer_greet(PsDialer *dialer);
void dialer_close(PsDialer *dialer);

/* Returns the status of an answer. The payload of a failed answer is its message. */
PsStatus answer_status(const PsRecord *record, PsReader payload, PsError *error);
/* As message_unpack(), for an answer's payload. */
void *answer_unpack(const ProtobufCMessageDescriptor *type, PsReader payload, PsError *error);
