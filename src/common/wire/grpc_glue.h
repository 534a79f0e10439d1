/* What client and server both need of gRPC core. Its headers are included here alone, since they move
 * between versions. */
#pragma once

#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/alloc.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

#include "common/base/error.h"
#include "common/base/reader.h"
#include "common/wire/frame_buffer.h"

#define SERVICE_PATH "/ps.v1.ParameterServer/"

typedef struct {
    grpc_channel_args list;
    grpc_arg items[32];
} PsGrpcArgs;

/* Starts with the settings that both ends share. */
void glue_args_init(PsGrpcArgs *args, size_t max_message);
void glue_args_add(PsGrpcArgs *args, const char *key, int value);

/* What gRPC dials for HOST:PORT or unix:PATH. */
char *glue_target(const char *address);

/* gRPC's errors go to `write`, or nowhere if that is NULL. Only older versions of gRPC allow this. */
void glue_divert_log(void (*write)(const char *message));

/* A completion queue's tag: what to run when its batch is done. */
typedef struct PsTag {
    void (*done)(void *object, bool ok);
    void *object;
    const void *party; /* the call that it belongs to, if anybody cares */
    bool is_wake;      /* another call has caused it */
} PsTag;

/* Returns the tag, for gRPC. What this thread wrote before is visible to the one that gets the tag. */
void *glue_tag(PsTag *tag);
/* Starts a batch that gRPC has no reason to refuse. An empty one posts its tag at once. */
void glue_start(grpc_call *call, const grpc_op *batch, size_t n_ops, PsTag *tag);
/* Waits for the next tag. */
grpc_event glue_next(grpc_completion_queue *queue, PsTime timeout);

/* Starts sending a pooled buffer, which goes back to the pool when gRPC lets go of it. The caller destroys
 * the result once the tag has come. The `first` message takes the call's metadata along. */
grpc_byte_buffer *glue_send(grpc_call *call, bool first, PsFrameBuffer *buffer, size_t size, PsTag *tag);
void glue_receive(grpc_call *call, grpc_byte_buffer **messagep, PsTag *tag);

/* Makes a reader of a received message's slices, which it lists in `pieces`, an array of iovec. */
PsStatus glue_read(grpc_byte_buffer *message, GArray *pieces, PsReader *reader, PsError *error);
