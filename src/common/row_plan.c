#include "common/row_plan.h"

#include "common/copy.h"
#include "common/id_map.h"

static PsRowPlan *allocate(size_t n_ids, size_t width, uint32_t n_shards)
{
    size_t size = sizeof(PsRowPlan) + n_ids * sizeof(int64_t) + (2 * n_ids + n_shards + 2) * sizeof(uint32_t);
    PsRowPlan *plan = g_try_malloc0(size);
    if (!plan)
        return NULL;
    plan->width = width;
    plan->size = size;
    plan->ids = (int64_t *)(plan + 1);
    plan->position = (uint32_t *)(plan->ids + n_ids);
    plan->repeat = plan->position + n_ids;
    plan->starts = plan->repeat + n_ids;
    return plan;
}

PsStatus row_plan_new(const int64_t *ids, size_t n_ids, size_t width, uint32_t n_shards, PsRowPlan **planp,
                      PsError *error)
{
    if (n_ids > ID_MAP_MAX_IDS)
        return error_set(error, PS_INVALID, "a call has at most %zu ids, not %zu", ID_MAP_MAX_IDS, n_ids);
    g_auto(PsIdMap) distinct = {0};
    g_autofree PsRowPlan *plan = allocate(n_ids, width, n_shards);
    g_autofree struct {
        uint32_t first, last, shard;
    } *seen = g_try_malloc0_n(n_ids + 1, sizeof *seen);
    if (!plan || !seen || !id_map_reserve(&distinct, n_ids))
        return error_set(error, PS_EXHAUSTED, "no memory for %zu ids", n_ids);

    /* A counting sort by shard. Counts stand two places up, so that filling leaves the starts behind. */
    for (uint32_t i = 0, number = 0; i < n_ids; i++) {
        if (id_map_add(&distinct, ids[i], &number)) {
            seen[number].first = i;
            seen[number].shard = n_shards == 1 ? 0 : placement_of_row(ids[i], n_shards);
            plan->starts[seen[number].shard + 2]++;
        } else {
            plan->repeat[seen[number].last] = i;
        }
        seen[number].last = i;
    }
    for (uint32_t shard = 0; shard < n_shards; shard++)
        plan->starts[shard + 2] += plan->starts[shard + 1];
    for (uint32_t number = 0; number < distinct.n_ids; number++) {
        uint32_t entry = plan->starts[seen[number].shard + 1]++;
        plan->ids[entry] = distinct.ids[number];
        plan->position[entry] = seen[number].first;
    }
    *planp = g_steal_pointer(&plan);
    return PS_OK;
}

void row_plan_gather(const PsRowPlan *plan, uint32_t first, uint32_t count, const float *rows, bool sum,
                     float *out)
{
    size_t width = plan->width;
    for (uint32_t entry = first; entry < first + count; entry++, out += width) {
        uint32_t position = plan->position[entry];
        while (!sum && plan->repeat[position])
            position = plan->repeat[position];
        copy_values(out, rows + position * width, width * sizeof(float));
        while ((position = plan->repeat[position]))
            for (size_t column = 0; column < width; column++)
                out[column] += rows[position * width + column];
    }
}

void row_plan_repeat(const PsRowPlan *plan, uint32_t entry, float *rows)
{
    size_t width = plan->width;
    uint32_t first = plan->position[entry];
    for (uint32_t position = plan->repeat[first]; position; position = plan->repeat[position])
        copy_values(rows + position * width, rows + first * width, width * sizeof(float));
}
