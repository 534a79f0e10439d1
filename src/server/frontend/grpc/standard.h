/* gRPC's standard services, health and reflection. They tell nothing of any job, so they need no token. */
#pragma once

#include "common/wire/message.h"
#include "server/frontend/grpc/rpc.h"

#define HEALTH_PATH "/grpc.health.v1.Health/"
#define REFLECTION_PATH(version) "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo"

extern const PsRpcKind rpc_kind_health_check, rpc_kind_health_watch, rpc_kind_reflection;

/* Call it, from any thread, once the engine is stopping. The watchers then hear of it, and end. */
void health_wake_watchers(void);
bool health_is_watched(void);

/* The message that was received, as message_unpack() gives it. */
void *standard_read(PsRpc *rpc, const ProtobufCMessageDescriptor *type, PsError *error);
void standard_send(PsRpc *rpc, const void *message);
