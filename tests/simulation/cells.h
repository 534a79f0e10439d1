/* Which sends are where, for the files that implement ledger.h. */
#pragma once

#include "simulation/ledger.h"

#define POISON 1000.0f /* fills a buffer once its call has completed */

PsCells cells_only(int cell);

/* Whether the shard has a part of the variable. */
bool ledger_holds(const PsLedger *ledger, uint32_t shard, int variable);
/* Whether its gradients are applied with a step, and not on arrival. */
bool ledger_waits_for_step(const PsLedger *ledger, int variable);
/* Whether its reads have a bound on their staleness. */
bool ledger_is_bounded(const PsLedger *ledger, int variable);

/* The sends that these N_CELLS values contain. Fails unless each is there exactly once. */
PsCells ledger_cells_of(PsLedger *ledger, const float *values, int variable, uint32_t shard);
/* The sends that belong to the first so many steps. */
PsCells ledger_sent_before(const PsLedger *ledger, int variable, int64_t steps);
/* Fails if there are any `cells`, and names the first. */
void ledger_forbid(PsLedger *ledger, PsCells cells, int variable, uint32_t shard, const char *what);
