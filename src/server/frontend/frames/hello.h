/* Whether this psd takes on a client that says hello. Any thread. */
#pragma once

#include "common/wire/message.h"
#include "common/wire/transports.h"
#include "server/engine/jobs/engine.h"
#include "server/frontend/auth.h"

/* `vouched` is the client whose secret the connection has shown, or 0. The gate is held. */
PsStatus hello_check(PsEngine *engine, const Ps__V1__Hello *hello, uint64_t vouched, PsRole role,
                     PsError *error);
/* Whether the client would use that transport. */
bool hello_names(const Ps__V1__Hello *hello, PsTransportKind kind);
/* As in engine/sessions/returning.h. */
bool hello_is_returning_reader(const PsEngine *engine, const Ps__V1__Hello *hello);
/* Whether the client cannot go on without the session that it had. */
bool hello_needs_session(const PsEngine *engine, const Ps__V1__Hello *hello);
