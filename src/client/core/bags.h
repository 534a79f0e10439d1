/* The bags of one pooled call: which bag each id goes to, and with what factor. The servers see only the
 * distinct ids. The call owns it. */
#pragma once

#include "common/wire/row_plan.h"

typedef struct {
    size_t n_ids, n_bags;
    size_t size;       /* of this allocation */
    uint32_t *bags;    /* by position */
    float *factors;    /* by position */
    uint32_t *entries; /* for a read: each position's entry in the row plan */
    float *rows;       /* for a read: each entry's row, as the answers come */
} PsBagPlan;

/* Checks the caller's bags. Free the result with g_free(). */
PsStatus bag_plan_new(const PsBags *bags, const PsRowPlan *plan, uint32_t n_entries, bool reads,
                      PsBagPlan **resultp, PsError *error);

/* Writes the gradients of `count` entries to `out`, given those of the bags. */
void bag_plan_spread(const PsBagPlan *bags, const PsRowPlan *plan, uint32_t first, uint32_t count,
                     const float *gradients, float *out);
/* Pools the rows, once all have come. It adds in the order of the ids, so the shards make no difference. */
void bag_plan_pool(const PsBagPlan *bags, size_t width, float *pooled);
