/* psd's life, on the main thread: it restores, keeps the time while the servers' threads serve, reloads, and
 * stops in good order. */
#pragma once

#include <signal.h>

#include "common/wire/mpi_module.h"
#include "server/daemon/settings.h"

typedef struct {
    char **argv; /* to be read again at a reload */
    const PsSettings *settings;
    PsAuth *auth;
    PsTls *tls;
    const PsMpiModule *mpi; /* NULL outside an MPI job */
} PsProcess;

/* The signals that the main thread waits for. Every thread must have them blocked. */
sigset_t process_signals(void);

PsStatus process_run(const PsProcess *process, PsError *error);
