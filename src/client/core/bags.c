#include "client/core/bags.h"

#include "common/base/vector.h"

#define CACHE_LINE 64

static PsStatus check(const PsBags *bags, PsError *error)
{
    if (bags->pooling != PS_POOL_SUM && bags->pooling != PS_POOL_MEAN)
        return error_set(error, PS_INVALID, "unknown pooling %d", (int)bags->pooling);
    if (bags->n_bags > UINT32_MAX || (bags->n_bags ? !bags->offsets || bags->offsets[0] != 0 : bags->n_ids))
        return error_set(error, PS_INVALID, "there is an offset for each bag, and the first is 0");
    for (size_t bag = 1; bag < bags->n_bags; bag++)
        if (bags->offsets[bag] < bags->offsets[bag - 1] || (uint64_t)bags->offsets[bag] > bags->n_ids)
            return error_set(error, PS_INVALID,
                             "offset %zu is %" PRId64 ", but must be from %" PRId64 " to %zu", bag,
                             bags->offsets[bag], bags->offsets[bag - 1], bags->n_ids);
    size_t at = bags->weights ? vector_find_fault(bags->weights, bags->n_ids) : bags->n_ids;
    return at < bags->n_ids ? error_set(error, PS_NOT_FINITE, "weight %zu is NaN or infinite", at) : PS_OK;
}

/* Bags are short and of any length, so a loop for each would mostly be mispredicted. */
static void number_bags(PsBagPlan *result, const PsBags *bags)
{
    memset(result->bags, 0, bags->n_ids * sizeof(uint32_t));
    for (size_t bag = 1; bag < bags->n_bags && (size_t)bags->offsets[bag] < bags->n_ids; bag++)
        result->bags[bags->offsets[bag]]++;
    uint32_t bag = 0;
    for (size_t i = 0; i < bags->n_ids; i++) {
        result->bags[i] = bag += result->bags[i];
        result->factors[i] = bags->weights ? bags->weights[i] : 1;
    }
}

static void divide_by_totals(PsBagPlan *result, const PsBags *bags)
{
    for (size_t bag = 0; bag < bags->n_bags; bag++) {
        size_t first = (size_t)bags->offsets[bag],
               end = bag + 1 < bags->n_bags ? (size_t)bags->offsets[bag + 1] : bags->n_ids;
        double total = 0;
        for (size_t i = first; i < end; i++)
            total += result->factors[i];
        for (size_t i = first; i < end; i++)
            result->factors[i] = total != 0 ? (float)(result->factors[i] / total) : 0;
    }
}

PsStatus bag_plan_new(const PsBags *bags, const PsRowPlan *plan, uint32_t n_entries, PsBagPlan **resultp,
                      PsError *error)
{
    TRY(check(bags, error));
    size_t n_ids = bags->n_ids,
           size = sizeof(PsBagPlan) + (3 * n_ids + n_entries * plan->width) * 4 + CACHE_LINE;
    PsBagPlan *result = *resultp = g_try_malloc(size);
    if (!result)
        return error_set(error, PS_EXHAUSTED, "no memory for %zu ids", n_ids);
    *result =
        (PsBagPlan){.n_ids = n_ids, .n_bags = bags->n_bags, .size = size, .bags = (uint32_t *)(result + 1)};
    result->factors = (float *)(result->bags + n_ids);
    result->entries = (uint32_t *)(result->factors + n_ids);
    uint8_t *end = (uint8_t *)(result->entries + n_ids);
    result->rows = (float *)(end + -(uintptr_t)end % CACHE_LINE);
    number_bags(result, bags);
    if (bags->pooling == PS_POOL_MEAN)
        divide_by_totals(result, bags);
    row_plan_find_entries(plan, n_entries, result->entries);
    return PS_OK;
}

void bag_plan_spread(PsBagPlan *bags, size_t width, uint32_t n_entries, const float *gradients)
{
    memset(bags->rows, 0, n_entries * width * sizeof(float));
    vector_add_rows(bags->rows, gradients,
                    (PsRowTerms){.to = bags->entries,
                                 .from = bags->bags,
                                 .weights = bags->factors,
                                 .count = bags->n_ids,
                                 .width = width});
}

void bag_plan_pool(const PsBagPlan *bags, size_t width, float *pooled)
{
    if (bags->n_bags)
        memset(pooled, 0, bags->n_bags * width * sizeof(float));
    vector_add_rows(pooled, bags->rows,
                    (PsRowTerms){.to = bags->bags,
                                 .from = bags->entries,
                                 .weights = bags->factors,
                                 .count = bags->n_ids,
                                 .width = width});
}
