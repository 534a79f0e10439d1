/* psd's life, on the main thread: it restores, keeps the time while the servers' threads serve, reloads, and
 * stops in good order.
 *
 * A *start* is one life of the service. A psd without a partner has one. One of a pair begins another
 * whenever it gives up its role. */
#pragma once

#include <signal.h>

#include "common/wire/mpi_module.h"
#include "server/daemon/settings.h"

typedef struct {
    char **argv; /* to be read again at a reload */
    PsSettings *settings;
    PsAuth *auth;
    PsTls *tls;
    const PsMpiModule *mpi; /* NULL outside an MPI job */
    bool is_paired;         /* it has had a partner, so it takes no role unasked, even if it has none now */
    unsigned n_starts;      /* that have ended */
} PsProcess;

/* The signals that the main thread waits for. Every thread must have them blocked. */
sigset_t process_signals(void);

PsStatus process_run(PsProcess *process, PsError *error);
