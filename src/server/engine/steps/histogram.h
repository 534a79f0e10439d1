/* How many trainers stand at each step, or at each barrier, so that the slowest is known without a pass over
 * them. It has a bin for each number that some trainer stands at, in order: a few in a sync or stale run, and
 * in an async one perhaps one for each trainer. Start from all zeros; its owner locks it. */
#pragma once

#include "common/base/base.h"

typedef struct {
    struct PsBin {
        int64_t value;
        uint32_t count;
    } * bins; /* by rising value, and none is empty */
    uint32_t n_bins, capacity;
} PsHistogram;

void histogram_clear(PsHistogram *histogram);

void histogram_add(PsHistogram *histogram, int64_t value);
/* The value must be there. */
void histogram_remove(PsHistogram *histogram, int64_t value);

/* These two are INT64_MAX if there is no such value. */
int64_t histogram_lowest_above(const PsHistogram *histogram, int64_t value);

static inline int64_t histogram_lowest(const PsHistogram *histogram)
{
    return histogram->n_bins ? histogram->bins[0].value : INT64_MAX;
}

/* 0 if it is empty. */
static inline int64_t histogram_highest(const PsHistogram *histogram)
{
    return histogram->n_bins ? histogram->bins[histogram->n_bins - 1].value : 0;
}
