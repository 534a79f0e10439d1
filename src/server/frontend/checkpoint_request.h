/* A ps.v1.CheckpointRequest and its reply, for frames and unary calls alike. */
#pragma once

#include "common/wire/message.h"
#include "server/checkpoint/operations.h"
#include "server/frontend/auth.h"

/* `step` is how many the client has finished. `*replyp` is a packed ps.v1.CheckpointReply. */
PsStatus checkpoint_request_serve(PsCheckpoints *checkpoints, PsSession *session, PsRole role, int64_t step,
                                  const Ps__V1__CheckpointRequest *message, GBytes **replyp, PsError *error);
