/* Paddle's tensors as the engine's blocks and rows. Each function works through the session that it is given,
 * in which `access` names the part. */
#pragma once

#include "server/engine/sessions/access.h"
#include "server/frontend/paddle/request.h"

/* Fails unless the request's gradient fits the variable. */
PsStatus paddle_check_gradient(const PsPaddleRequest *request, const PsPart *part, PsError *error);
/* Sends a gradient that has been checked, and may overwrite the request's values. */
PsStatus paddle_send_gradient(PsSession *session, PsAccess access, const PsPart *part,
                              const PsPaddleRequest *request, PsError *error);

/* These read through an observer that knows the part as number 0, into a packed VariableMessage. */
PsStatus paddle_read_whole(PsSession *observer, PsPart *part, const PsPaddleRequest *request,
                           size_t max_reply, GBytes **replyp, PsError *error);
PsStatus paddle_read_rows(PsSession *observer, const PsPart *part, const PsPaddleRequest *request,
                          size_t max_reply, GBytes **replyp, PsError *error);

/* Appends a protobuf field: its tag, and a number as a varint. */
void paddle_append_field(GByteArray *bytes, uint8_t tag, uint64_t number);
