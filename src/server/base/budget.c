#include "server/base/budget.h"

#include "common/base/text.h"

#define MAX_FREE_COPIES (8 * MIB) /* or a 32nd of the budget, are allowed also when nothing is free */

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
    return budget->admitted + budget->by_class[MEMORY_DELAYED] + budget->by_class[MEMORY_MANIFESTS] +
           budget->by_class[MEMORY_COPIES] + budget->by_class[MEMORY_SUBSCRIPTIONS] +
           budget->by_class[MEMORY_STANDBY];
}

PsStatus budget_check(const PsBudget *budget, size_t bytes, PsError *error)
{
    return bytes ? check(budget, budget->admitted, bytes, error) : PS_OK;
}

/* Whether what is `held` fits in what is free, less `bytes`, and divided by `divisor`. */
static bool fits(const PsBudget *budget, size_t held, size_t bytes, size_t divisor)
{
    if (G_LIKELY(held <= MIN(budget->limit / 32, MAX_FREE_COPIES)))
        return true;
    size_t others = budget->admitted + budget->by_class[MEMORY_MANIFESTS] + MIN(bytes, budget->limit);
    return held <= (budget->limit - MIN(others, budget->limit)) / divisor;
}

static bool copies_fit(const PsBudget *budget, size_t bytes, size_t divisor)
{
    return fits(budget, budget->by_class[MEMORY_COPIES], bytes, divisor);
}

bool budget_allows_subscription_copies(const PsBudget *budget)
{
    return fits(budget, budget->by_class[MEMORY_SUBSCRIPTIONS], 0, 4);
}

bool budget_allows_write(const PsBudget *budget, bool copies)
{
    return copies_fit(budget, 0, copies ? 2 : 1);
}

PsStatus budget_await_write(PsBudget *budget, bool copies, PsWaiter *waiter)
{
    if (G_LIKELY(budget_allows_write(budget, copies)))
        return PS_OK;
    LOCK(&budget->lock);
    if (budget_allows_write(budget, copies))
        return PS_OK;
    budget->n_writes_delayed++;
    return wait_queue_add(&budget->writers, waiter, copies);
}

PsStatus budget_await_room(PsBudget *budget, size_t bytes, PsWaiter *waiter)
{
    if (G_LIKELY(copies_fit(budget, bytes, 1)))
        return PS_OK;
    LOCK(&budget->lock);
    return copies_fit(budget, bytes, 1) ? PS_OK : wait_queue_add(&budget->writers, waiter, false);
}

static void wake_writers(PsBudget *budget)
{
    LOCK(&budget->lock);
    if (budget_allows_write(budget, false))
        wait_queue_wake_up_to(&budget->writers, budget_allows_write(budget, true));
}

static bool is_admitted(const PsCharge *charge)
{
    return charge->memory_class < MEMORY_DELAYED;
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
    else if (charge->memory_class == MEMORY_COPIES)
        charge->budget->n_bytes_copied += bytes;
    charge->budget->by_class[charge->memory_class] += bytes;
    charge->bytes += bytes;
}

void charge_refund(PsCharge *charge, size_t bytes)
{
    charge->bytes -= bytes;
    charge->budget->by_class[charge->memory_class] -= bytes;
    if (is_admitted(charge))
        charge->budget->admitted -= bytes;
    else if (charge->memory_class == MEMORY_COPIES)
        wake_writers(charge->budget);
}

void charge_release(PsCharge *charge)
{
    charge_refund(charge, charge->bytes);
}
