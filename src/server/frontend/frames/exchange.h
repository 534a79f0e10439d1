/* One connection of a libpsclient client, whatever carries it: frames in, frames out. A state machine with no
 * socket. Its transport owns it, and lets one thread at a time use it.
 *
 * The transport pulls: it asks for a frame only when it has room for one, and hands over the next only when
 * the last is used up. So a client that does not read is not read from, and costs no more memory. An exchange
 * may also have no work while its frame is not used up; then `wake` says when to go on. */
#pragma once

#include "common/wire/frame.h"
#include "server/frontend/frames/client_table.h"

typedef struct PsExchange PsExchange;

/* `wake` says that exchange_has_work() may have become true. It runs on any thread, with locks held, and
 * never after exchange_free(). */
PsExchange *exchange_new(PsClientTable *clients, PsOrigin origin, void (*wake)(void *object), void *object);
void exchange_free(PsExchange *exchange);

/* Whether a hello has been accepted. */
bool exchange_has_client(const PsExchange *exchange);

/* Whether the last frame is used up, so that its bytes may go and the next may come. */
bool exchange_wants_frame(const PsExchange *exchange);
/* Over tcp, the frame's bytes may be overwritten. After a failure here or in exchange_run(), close the
 * connection. */
PsStatus exchange_take_frame(PsExchange *exchange, PsReader frame, PsError *error);

bool exchange_has_work(const PsExchange *exchange);
/* Works until there is nothing to do or `out`, of FRAME_CAPACITY bytes, is full. `*sizep` may be 0. */
PsStatus exchange_run(PsExchange *exchange, uint8_t *out, size_t *sizep, PsError *error);
