/* psd's life, on the main thread: it restores, keeps the time while the servers' threads serve, reloads, and
 * stops in good order.
 *
 * A *start* is one life of the service. A psd without a partner has one. One of a pair begins another
 * whenever it gives up its role. */
#pragma once

#include "server/daemon/setup.h"

PsStatus process_run(PsProcess *process, PsError *error);
