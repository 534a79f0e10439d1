#include "server/frontend/shared_budget.h"

bool shared_budget_try_charge(PsSharedBudget *budget, size_t size)
{
    for (size_t used = budget->used; used + size <= budget->limit;)
        if (atomic_compare_exchange_weak(&budget->used, &used, used + size))
            return true;
    return false;
}

void shared_budget_force_charge(PsSharedBudget *budget, size_t size)
{
    budget->used += size;
}

void shared_budget_refund(PsSharedBudget *budget, size_t size)
{
    budget->used -= size;
}
