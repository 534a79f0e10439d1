#include "server/frontend/ring_budget.h"

bool ring_budget_try_charge(PsRingBudget *budget, size_t size)
{
    for (size_t used = budget->used; used + size <= budget->limit;)
        if (atomic_compare_exchange_weak(&budget->used, &used, used + size))
            return true;
    return false;
}

void ring_budget_force_charge(PsRingBudget *budget, size_t size)
{
    budget->used += size;
}

void ring_budget_refund(PsRingBudget *budget, size_t size)
{
    budget->used -= size;
}
