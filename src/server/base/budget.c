#include "server/base/budget.h"

#include "common/base/text.h"

static PsStatus check(const PsBudget *budget, size_t used, size_t bytes, PsError *error)
{
    if (bytes <= budget->limit - MIN(used, budget->limit))
        return PS_OK;
    return error_set(error, PS_EXHAUSTED,
                     "%s more do not fit in the memory budget, of whose %s %s are used; raise psd's --memory "
                     "or add shards",
                     text_of_size(bytes).text, text_of_size(budget->limit).text, text_of_size(used).text);
}

size_t budget_used(const PsBudget *budget)
{
    return budget->admitted + budget->by_class[MEMORY_MANIFESTS] + budget->by_class[MEMORY_COPIES];
}

PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error)
{
    return bytes ? check(budget, budget->admitted, bytes, error) : PS_OK;
}

static bool is_admitted(const PsCharge *charge)
{
    return charge->memory_class < MEMORY_MANIFESTS;
}

PsStatus charge_add(PsCharge *charge, size_t bytes, PsError *error)
{
    g_assert(is_admitted(charge));
    size_t admitted = charge->budget->admitted;
    do
        TRY(check(charge->budget, admitted, bytes, error));
    while (!atomic_compare_exchange_weak(&charge->budget->admitted, &admitted, admitted + bytes));
    charge->budget->by_class[charge->memory_class] += bytes;
    charge->bytes += bytes;
    return PS_OK;
}

void charge_force(PsCharge *charge, size_t bytes)
{
    if (is_admitted(charge))
        charge->budget->admitted += bytes;
    charge->budget->by_class[charge->memory_class] += bytes;
    charge->bytes += bytes;
}

void charge_refund(PsCharge *charge, size_t bytes)
{
    charge->bytes -= bytes;
    charge->budget->by_class[charge->memory_class] -= bytes;
    if (is_admitted(charge))
        charge->budget->admitted -= bytes;
}

void charge_release(PsCharge *charge)
{
    charge_refund(charge, charge->bytes);
}
