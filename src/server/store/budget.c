#include "server/store/budget.h"

#include "common/text.h"

static PsStatus check(const PsBudget *budget, size_t used, size_t bytes, PsError *error)
{
    if (bytes <= budget->limit - MIN(used, budget->limit))
        return PS_OK;
    return error_set(error, PS_EXHAUSTED,
                     "%s more do not fit in the memory budget, of whose %s %s are used; raise psd's --memory "
                     "or add shards",
                     text_of_size(bytes).text, text_of_size(budget->limit).text, text_of_size(used).text);
}

PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error)
{
    return bytes ? check(budget, budget->used, bytes, error) : PS_OK;
}

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error)
{
    size_t used = charge->budget->used;
    do
        TRY(check(charge->budget, used, bytes, error));
    while (!atomic_compare_exchange_weak(&charge->budget->used, &used, used + bytes));
    charge->bytes += bytes;
    return PS_OK;
}

void charge_force(PsCharge *charge, size_t bytes)
{
    charge->budget->used += bytes;
    charge->bytes += bytes;
}

void charge_refund(PsCharge *charge, size_t bytes)
{
    charge->bytes -= bytes;
    charge->budget->used -= bytes;
}

void charge_release(PsCharge *charge)
{
    charge_refund(charge, charge->bytes);
}
