/* One gRPC call on the server. What the call does is up to its *kind*, which the method's path chooses. The
 * call owns itself, and one thread at a time runs its kind; rpc.c explains how. The kind may use the
 * functions here from within its advance(), and no other code may, except where a comment says so. */
#pragma once

#include "common/wire/grpc_glue.h"
#include "server/frontend/service.h"

typedef enum {
    RPC_BEGUN,    /* the first event */
    RPC_RECEIVED, /* `received` is a message, or NULL if the client has sent its last */
    RPC_SENT,     /* a message has left, and the next may be sent */
    RPC_WOKEN,    /* by rpc_wake() */
    RPC_FINISHED, /* the status has left */
    RPC_CLOSED,   /* the call is over, also if the client has cancelled it or has gone */
    N_RPC_EVENTS,
} PsRpcEvent;

typedef struct PsRpc PsRpc;

typedef struct {
    /* Gets the events that have come since its last run, one bit for each, until the call is finished or
     * closed. */
    void (*advance)(PsRpc *rpc, unsigned events);
    /* Frees `state`. The kind must see to it that nothing calls rpc_wake() afterwards. */
    void (*stop)(PsRpc *rpc);
} PsRpcKind;

extern const PsRpcKind rpc_kind_exchange, rpc_kind_paddle, rpc_kind_unary, rpc_kind_unknown;

struct PsRpc {
    PsService *service;
    const PsRpcKind *kind; /* NULL once the kind is stopped */
    void *state;           /* belongs to the kind */
    char *method;          /* the method's path */
    char *token;           /* from the call's metadata, or "" */
    char *request_id;      /* likewise */
    PsTime began_at;
    gpr_timespec deadline;
    grpc_byte_buffer *received;

    /* The fields below are private to rpc.c. */
    grpc_call *call;
    grpc_byte_buffer *sending;
    GArray *pieces; /* the slices of `received`, as iovecs */
    bool sent_metadata;
    int cancelled;
    unsigned n_batches; /* started, and not handled yet; wakes are not counted */
    atomic_uint events; /* not handled yet, and RUNNING */
    atomic_bool waking; /* an RPC_WOKEN is on its way */
    struct PsRpcTag {
        PsTag tag;
        PsRpc *rpc;
    } tags[N_RPC_EVENTS];
    void (*freed)(void *object);
    void *object;
};

/* For the server. Takes over the call and its details, and calls `freed` when the call has freed itself. */
void rpc_begin(PsService *service, const PsRpcKind *kind, grpc_call *call, grpc_call_details *details,
               const grpc_metadata_array *metadata, void (*freed)(void *object), void *object);

/* Drops the message that was received, and asks for the next. */
void rpc_receive(PsRpc *rpc);
PsStatus rpc_read(PsRpc *rpc, PsReader *reader, PsError *error);

static inline bool rpc_can_send(const PsRpc *rpc)
{
    return !rpc->sending;
}

/* Sends a message, and takes over its pooled buffer. */
void rpc_send(PsRpc *rpc, PsFrameBuffer *buffer, size_t size);
void rpc_send_copy(PsRpc *rpc, const void *bytes, size_t size);
/* Ends the call, and stops its kind. `error` is NULL on success, and `reply` is NULL if there is none. */
void rpc_finish(PsRpc *rpc, const PsError *error, GBytes *reply);
/* Whether any call of the process has an answer that has not left yet. Any thread may ask. */
bool rpc_any_is_sending(void);
/* Makes rpc_is_due() true shortly before the caller's deadline, so that there is time to tell the caller who
 * held the call up. */
void rpc_bring_deadline_forward(PsRpc *rpc);
bool rpc_is_due(const PsRpc *rpc);
/* Causes an RPC_WOKEN. Any thread may call this function. */
void rpc_wake(void *rpc);
