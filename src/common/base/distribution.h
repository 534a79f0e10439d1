/* Counts numbers that are finite and not negative by the leading bits of their float32, so that quantiles are
 * known within 3.2%, and exactly for whole numbers up to 64. A plain value; start from all zeros. */
#pragma once

#include "common/base/base.h"

#define DISTRIBUTION_SHIFT 18
#define N_DISTRIBUTION_BUCKETS (0x7f800000u >> DISTRIBUTION_SHIFT)

typedef struct {
    uint64_t total;
    double min, max;
    uint64_t counts[N_DISTRIBUTION_BUCKETS];
} PsDistribution;

void distribution_add(PsDistribution *distribution, double number);
/* Adds `count` numbers of one bucket, which lie between `min` and `max`. */
void distribution_add_bucket(PsDistribution *distribution, uint32_t bucket, uint64_t count, double min,
                             double max);
/* All zeros if nothing was counted. */
PsSpread distribution_spread(const PsDistribution *distribution);
