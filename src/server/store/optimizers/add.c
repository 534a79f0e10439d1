/* value += what was sent: for counters, and for trainers that run their own optimizer. */
#include "server/store/optimizers/kernel.h"

static unsigned layout_of(const double *settings)
{
    return 0;
}

static PsRates prepare(const double *settings, uint32_t update)
{
    return (PsRates){0};
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    x.value += gradient;
    return x;
}

DEFINE_KERNELS(rule, 0, 0);

const PsOptimizerKind optimizer_add = {
    .form = {"add"},
    .layout = layout_of,
    .prepare = prepare,
    .kernels = kernels,
    .sums = true,
};
