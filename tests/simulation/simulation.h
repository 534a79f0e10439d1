/* One schedule from beginning to end: it launches the trainers of a plan, strikes them with its faults, has
 * the ledger checked after every event, and sees that all comes to rest. */
#pragma once

#include "simulation/ledger.h"

typedef struct {
    char *failure; /* NULL if every check held; the caller frees it */
    uint64_t digest, n_events;
    PsNetworkCounts network;
    PsLedgerCounts ledger;
    uint64_t n_kills, n_completions, n_comebacks; /* the last completed after a recovery or a late launch */
} PsVerdict;

PsVerdict simulate(uint32_t seed, bool traced);
