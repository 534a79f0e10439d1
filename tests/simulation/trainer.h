/* A process that trains through the library's public API, and enters all it does in the ledger. When its
 * run fails it recovers a few times, and then gives up. It lives in its world's memory. */
#pragma once

#include "simulation/ledger.h"

typedef struct {
    PsProcess process;
    PsHost host;
    PsLedger *ledger;
    int rank;    /* that it asks for */
    bool closer; /* it takes one step in a run of its own, when all others have gone */

    PsVariable *variables[N_VARIABLES];
    PsTenure *tenure;
    GPtrArray *calls; /* since its last wait */
    void (*report)(void *object, PsCall *call, const PsError *error);

    bool completed;
    unsigned n_recoveries;
} PsSimulatedTrainer;

PsSimulatedTrainer *simulated_trainer_start(PsLedger *ledger, unsigned number, int rank, PsTime time);
