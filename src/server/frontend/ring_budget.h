/* The budget for rings in shared memory, --ring-memory. It stands beside --memory and --transport-memory, and
 * takes no room from either. The service owns it, and any thread may use it. */
#pragma once

#include "common/base/base.h"

typedef struct {
    size_t limit;       /* set before any client comes */
    atomic_size_t used; /* the most that the open rings can occupy */
} PsRingBudget;

/* Charges the bytes if they fit, and returns whether they did. */
bool ring_budget_try_charge(PsRingBudget *budget, size_t size);
/* For a ring that must be served whether or not it fits. */
void ring_budget_force_charge(PsRingBudget *budget, size_t size);
void ring_budget_refund(PsRingBudget *budget, size_t size);
