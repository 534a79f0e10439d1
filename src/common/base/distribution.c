#include "common/base/distribution.h"

#include <float.h>
#include <math.h>

void distribution_add(PsDistribution *distribution, double number)
{
    float narrow = (float)MIN(number, FLT_MAX);
    uint32_t bits = 0;
    memcpy(&bits, &narrow, sizeof bits);
    distribution_add_bucket(distribution, bits >> DISTRIBUTION_SHIFT, 1, number, number);
}

void distribution_add_bucket(PsDistribution *distribution, uint32_t bucket, uint64_t count, double min,
                             double max)
{
    distribution->min = distribution->total ? MIN(distribution->min, min) : min;
    distribution->max = MAX(distribution->max, max);
    distribution->counts[bucket] += count;
    distribution->total += count;
}

/* The lower edge of the bucket by which this share of the numbers is reached. */
static double quantile(const PsDistribution *distribution, double share)
{
    uint64_t wanted = (uint64_t)ceil(share * (double)distribution->total), seen = 0;
    uint32_t bucket = 0;
    while (bucket + 1 < N_DISTRIBUTION_BUCKETS && (seen += distribution->counts[bucket]) < wanted)
        bucket++;
    float edge = 0;
    memcpy(&edge, &(uint32_t){bucket << DISTRIBUTION_SHIFT}, sizeof edge);
    return MAX(edge, distribution->min);
}

PsSpread distribution_spread(const PsDistribution *distribution)
{
    return (PsSpread){.min = distribution->min,
                      .p10 = quantile(distribution, 0.1),
                      .median = quantile(distribution, 0.5),
                      .p90 = quantile(distribution, 0.9),
                      .p99 = quantile(distribution, 0.99),
                      .max = distribution->max};
}
