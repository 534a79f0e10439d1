/* The server's memory budget. Whoever holds memory on a peer's behalf holds a charge for it, and releasing
 * the charge refunds it. Budgets and charges may be used from any thread. */
#pragma once

#include "common/pages.h"

typedef struct {
    size_t limit;
    atomic_size_t used;
} PsBudget;

typedef struct {
    PsBudget *budget;
    atomic_size_t bytes;
} PsCharge;

/* Fails, as charge_add() would, unless so many more bytes fit. */
PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error);

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error);
/* For memory that was promised earlier and can no longer be refused. */
void charge_force(PsCharge *charge, size_t bytes);
void charge_refund(PsCharge *charge, size_t bytes);
void charge_release(PsCharge *charge);
