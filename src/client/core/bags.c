#include "client/core/bags.h"

#include "common/base/vector.h"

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

static void fill_bag(PsBagPlan *result, const PsBags *bags, uint32_t bag)
{
    size_t first = (size_t)bags->offsets[bag],
           end = bag + 1 < bags->n_bags ? (size_t)bags->offsets[bag + 1] : bags->n_ids;
    double total = 0;
    for (size_t i = first; i < end; i++) {
        result->bags[i] = bag;
        total += result->factors[i] = bags->weights ? bags->weights[i] : 1;
    }
    for (size_t i = first; bags->pooling == PS_POOL_MEAN && i < end; i++)
        result->factors[i] = total != 0 ? (float)(result->factors[i] / total) : 0;
}

PsStatus bag_plan_new(const PsBags *bags, const PsRowPlan *plan, uint32_t n_entries, bool reads,
                      PsBagPlan **resultp, PsError *error)
{
    TRY(check(bags, error));
    size_t n_ids = bags->n_ids,
           size = sizeof(PsBagPlan) + (2 * n_ids + (reads ? n_ids + n_entries * plan->width : 0)) * 4;
    PsBagPlan *result = *resultp = g_try_malloc(size);
    if (!result)
        return error_set(error, PS_EXHAUSTED, "no memory for %zu ids", n_ids);
    *result =
        (PsBagPlan){.n_ids = n_ids, .n_bags = bags->n_bags, .size = size, .bags = (uint32_t *)(result + 1)};
    result->factors = (float *)(result->bags + n_ids);
    for (uint32_t bag = 0; bag < bags->n_bags; bag++)
        fill_bag(result, bags, bag);
    if (!reads)
        return PS_OK;
    result->entries = (uint32_t *)(result->factors + n_ids);
    result->rows = (float *)(result->entries + n_ids);
    for (uint32_t entry = 0; entry < n_entries; entry++)
        ROW_PLAN_EACH (position, plan, entry)
            result->entries[position] = entry;
    return PS_OK;
}

void bag_plan_spread(const PsBagPlan *bags, const PsRowPlan *plan, uint32_t first, uint32_t count,
                     const float *gradients, float *out)
{
    size_t width = plan->width;
    memset(out, 0, count * width * sizeof(float));
    for (uint32_t entry = first; entry < first + count; entry++, out += width)
        ROW_PLAN_EACH (position, plan, entry)
            vector_add(out, gradients + bags->bags[position] * width, bags->factors[position], width);
}

void bag_plan_pool(const PsBagPlan *bags, size_t width, float *pooled)
{
    if (bags->n_bags)
        memset(pooled, 0, bags->n_bags * width * sizeof(float));
    for (size_t i = 0; i < bags->n_ids; i++)
        vector_add(pooled + bags->bags[i] * width, bags->rows + bags->entries[i] * width, bags->factors[i],
                   width);
}
