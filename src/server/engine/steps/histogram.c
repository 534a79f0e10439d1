#include "server/engine/steps/histogram.h"

void histogram_clear(PsHistogram *histogram)
{
    g_free(histogram->bins);
}

/* The number of bins below the value. */
static uint32_t count_below(const PsHistogram *histogram, int64_t value)
{
    uint32_t low = 0;
    for (uint32_t high = histogram->n_bins; low < high;) {
        uint32_t middle = (low + high) / 2;
        if (histogram->bins[middle].value < value)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void histogram_add(PsHistogram *histogram, int64_t value)
{
    uint32_t at = count_below(histogram, value);
    if (at < histogram->n_bins && histogram->bins[at].value == value) {
        histogram->bins[at].count++;
        return;
    }
    if (histogram->n_bins == histogram->capacity) {
        histogram->capacity = 2 * histogram->capacity + 2;
        histogram->bins = g_renew(struct PsBin, histogram->bins, histogram->capacity);
    }
    memmove(histogram->bins + at + 1, histogram->bins + at,
            (histogram->n_bins++ - at) * sizeof(struct PsBin));
    histogram->bins[at] = (struct PsBin){value, 1};
}

void histogram_remove(PsHistogram *histogram, int64_t value)
{
    uint32_t at = count_below(histogram, value);
    g_assert(at < histogram->n_bins && histogram->bins[at].value == value);
    if (!--histogram->bins[at].count)
        memmove(histogram->bins + at, histogram->bins + at + 1,
                (--histogram->n_bins - at) * sizeof(struct PsBin));
}

int64_t histogram_lowest_above(const PsHistogram *histogram, int64_t value)
{
    uint32_t at = count_below(histogram, value + 1);
    return at < histogram->n_bins ? histogram->bins[at].value : INT64_MAX;
}
