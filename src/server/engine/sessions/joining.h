/* How a session attaches to its job and joins a run. session.h says how to call an operation. */
#pragma once

#include "server/engine/sessions/attach.h"
#include "server/engine/sessions/session.h"

PsStatus session_attach(PsSession *session, const PsAttach *attach, PsAttachment *attachment, PsError *error);
