/* A budget for memory that psd shares with clients: --ring-memory or --buffer-memory. It stands beside
 * --memory and --transport-memory, and takes no room from either. The service owns it, and any thread may use
 * it. */
#pragma once

#include "common/base/base.h"

typedef struct {
    size_t limit;       /* set before any client comes */
    atomic_size_t used; /* the most that the open mappings can occupy */
} PsSharedBudget;

/* Charges the bytes if they fit, and returns whether they did. */
bool shared_budget_try_charge(PsSharedBudget *budget, size_t size);
/* For a ring that must be served whether or not it fits. */
void shared_budget_force_charge(PsSharedBudget *budget, size_t size);
void shared_budget_refund(PsSharedBudget *budget, size_t size);
