/* FTRL-Proximal: Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches", 2013.
 * The paper's alpha is lr. */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    BETA,
    L1,
    L2
};

static unsigned layout_of(const double *settings)
{
    return HAS_FIRST | HAS_SECOND;
}

static PsRates prepare(const double *settings, uint32_t update)
{
    return (PsRates){
        .lr = (float)settings[LR],
        .beta1 = (float)settings[BETA],
        .l1 = (float)settings[L1],
        .l2 = (float)settings[L2],
    };
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    float n = x.second + gradient * gradient, root = sqrtf(n);
    float sigma = (root - sqrtf(x.second)) / rates->lr;
    float z = x.first + gradient - sigma * x.value;
    float value = (copysignf(rates->l1, z) - z) / ((rates->beta1 + root) / rates->lr + rates->l2);
    return (PsElement){keep_if(-(fabsf(z) <= rates->l1), 0, value), z, n, 0};
}

DEFINE_KERNELS(rule, HAS_FIRST | HAS_SECOND, 0);

const PsOptimizerKind optimizer_ftrl = {
    .form = {"ftrl",
             {
                 [LR] = {"lr", 0.1, RANGE_POSITIVE},
                 [BETA] = {"beta", 1, RANGE_NOT_NEGATIVE},
                 [L1] = {"l1", 0, RANGE_NOT_NEGATIVE},
                 [L2] = {"l2", 0, RANGE_NOT_NEGATIVE},
             }},
    .states = {"z", "n"},
    .layout = layout_of,
    .prepare = prepare,
    .kernels = kernels,
};
