/* Which kind of call serves which method. */
#pragma once

#include "server/frontend/grpc/rpc.h"

/* Never NULL: a method that psd lacks gets a kind that refuses it. */
const PsRpcKind *routes_find(const PsService *service, const char *path);
