/* A TCP relay on the loopback interface, in front of one psd, that breaks the connections through it. It has
 * a thread of its own, and any thread may call anything. */
#pragma once

#include "common/base/base.h"

typedef struct PsRelay PsRelay;

typedef enum {
    RELAY_OPEN,
    RELAY_NO_ANSWERS, /* requests pass, and what the server says is held back */
    RELAY_SILENT,     /* nothing passes, and nothing is closed */
    RELAY_CLOSED,     /* every connection is closed at once */
} PsRelayMode;

typedef struct {
    unsigned n_connections;
    unsigned n_cuts;         /* by relay_cut() */
    unsigned n_request_cuts; /* at a random byte on the way to the server */
    unsigned n_answer_cuts;  /* and on the way back */
} PsRelayCounts;

/* `target` is "127.0.0.1:PORT". The relay is for clients with these `transports`, of grpc and tcp. It listens
 * on a loopback address of its own, and there also on the server's `tcp_port`, unless that is 0. If the
 * clients have tcp alone, their handshakes over gRPC are neither cut at random nor counted. */
PsRelay *relay_start(const char *target, const char *transports, int tcp_port);
void relay_stop(PsRelay *relay);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsRelay, relay_stop)

const char *relay_address(const PsRelay *relay);
const char *relay_transports(const PsRelay *relay);
PsRelayCounts relay_counts(PsRelay *relay);

void relay_set_mode(PsRelay *relay, PsRelayMode mode);
/* These two concern the present connections, and not later ones. A frozen one is silent for good. */
void relay_cut(PsRelay *relay);
void relay_freeze(PsRelay *relay);
/* Cuts each later connection after 1 to `max_bytes` bytes in one of its two directions. */
void relay_cut_at_random(PsRelay *relay, uint32_t seed, int max_bytes);
