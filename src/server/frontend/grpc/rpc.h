/* One gRPC call on the server. Several threads share a completion queue, so a call is an actor: the thread
 * that finds it idle handles its events, and any other leaves its event behind and goes on. The call frees
 * itself once it is closed and nothing of it is under way. */
#pragma once

#include "common/wire/grpc_glue.h"
#include "server/frontend/service.h"

typedef enum {
    RPC_BEGUN,    /* the first event */
    RPC_RECEIVED, /* `received` is a message, or NULL at the end of the client's */
    RPC_SENT,
    RPC_WOKEN,
    RPC_FINISHED,
    RPC_CLOSED,
    N_RPC_EVENTS,
} PsRpcEvent;

typedef struct PsRpc PsRpc;

typedef struct {
    /* Called for each round of events, one bit for each, until the call is finished or closed. */
    void (*advance)(PsRpc *rpc, unsigned events);
    /* Frees `state`. rpc_wake() is not called after it. */
    void (*stop)(PsRpc *rpc);
} PsRpcKind;

extern const PsRpcKind rpc_kind_exchange, rpc_kind_paddle, rpc_kind_unary;

struct PsRpc {
    PsService *service;
    const PsRpcKind *kind; /* NULL once it is stopped */
    void *state;           /* the kind's */
    char *method;          /* its path */
    char *token;           /* from its metadata, or "" */
    PsTime began_at;
    gpr_timespec deadline;
    grpc_byte_buffer *received;

    /* The rest is rpc.c's. */
    grpc_call *call;
    grpc_byte_buffer *sending;
    GArray *pieces;
    bool greeted;
    int cancelled;
    unsigned n_batches;
    atomic_uint events;
    atomic_bool waking;
    struct PsRpcTag {
        PsTag tag;
        PsRpc *rpc;
    } tags[N_RPC_EVENTS];
    void (*freed)(void *object);
    void *object;
};

/* Takes over the call and its details. `freed` runs at its end. */
void rpc_begin(PsService *service, grpc_call *call, grpc_call_details *details,
               const grpc_metadata_array *metadata, void (*freed)(void *object), void *object);

/* Drops the message that was received, and asks for the next. */
void rpc_receive(PsRpc *rpc);
PsStatus rpc_read(PsRpc *rpc, PsReader *reader, PsError *error);

static inline bool rpc_can_send(const PsRpc *rpc)
{
    return !rpc->sending;
}

/* Takes over a pooled buffer. */
void rpc_send(PsRpc *rpc, PsBuffer *buffer, size_t size);
/* Ends the call, and stops its kind. `error` is NULL on success, and `reply` is NULL if there is none. */
void rpc_finish(PsRpc *rpc, const PsError *error, GBytes *reply);
/* Whether any call of the process has an answer that has not left yet. */
bool rpc_any_is_sending(void);
/* A pending call is answered shortly before its deadline, so that the caller learns who held it up. */
void rpc_bring_deadline_forward(PsRpc *rpc);
bool rpc_is_due(const PsRpc *rpc);
/* Causes an RPC_WOKEN. Any thread may call this one. */
void rpc_wake(void *rpc);
