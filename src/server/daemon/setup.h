/* What main() has set up, and what outlasts each start of the service. The main thread owns it. */
#pragma once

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
