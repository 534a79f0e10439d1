/* The bags of one pooled call: which bag each id goes to, and with what factor. The servers see only the
 * distinct ids. The call owns it. */
#pragma once

#include "common/wire/row_plan.h"

typedef struct {
    size_t n_ids, n_bags;
    size_t size;       /* of this allocation */
    uint32_t *bags;    /* by position */
    float *factors;    /* by position */
    uint32_t *entries; /* by position: its entry in the row plan */
    float *rows;       /* by entry: its row, as the answers come; or its gradient */
} PsBagPlan;

/* Checks the caller's bags. Free the result with g_free(). */
PsStatus bag_plan_new(const PsBags *bags, const PsRowPlan *plan, uint32_t n_entries, PsBagPlan **resultp,
                      PsError *error);

/* Both add in the order of the ids, so the shards make no difference. */

/* Gives each of the `n_entries` rows its gradient, from those of the bags. */
void bag_plan_spread(PsBagPlan *bags, size_t width, uint32_t n_entries, const float *gradients);
/* Pools the rows, once all have come. */
void bag_plan_pool(const PsBagPlan *bags, size_t width, float *pooled);
