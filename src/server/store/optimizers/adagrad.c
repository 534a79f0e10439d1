/* torch.optim.Adagrad */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    LR_DECAY,
    WEIGHT_DECAY,
    INITIAL_ACCUMULATOR_VALUE,
    EPS
};

static unsigned layout_of(const double *settings)
{
    return HAS_FIRST;
}

static bool drifts(const double *settings)
{
    return settings[LR_DECAY] != 0;
}

static PsRates prepare(const double *settings, uint32_t update)
{
    return (PsRates){
        .lr = (float)(settings[LR] / (1 + (update - 1) * settings[LR_DECAY])),
        .weight_decay = (float)settings[WEIGHT_DECAY],
        .start = update == 1 ? (float)settings[INITIAL_ACCUMULATOR_VALUE] : 0,
        .eps = (float)settings[EPS],
    };
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    gradient += rates->weight_decay * x.value;
    x.first = x.first + rates->start + gradient * gradient;
    x.value -= rates->lr * gradient / (sqrtf(x.first) + rates->eps);
    return x;
}

DEFINE_KERNELS(rule, HAS_FIRST, 0);

const PsOptimizerKind optimizer_adagrad = {
    .form = {"adagrad",
             {
                 [LR] = {"lr", 1e-2, RANGE_NOT_NEGATIVE},
                 [LR_DECAY] = {"lr_decay", 0, RANGE_NOT_NEGATIVE},
                 [WEIGHT_DECAY] = {"weight_decay", 0, RANGE_NOT_NEGATIVE},
                 [INITIAL_ACCUMULATOR_VALUE] = {"initial_accumulator_value", 0, RANGE_NOT_NEGATIVE},
                 [EPS] = {"eps", 1e-10, RANGE_NOT_NEGATIVE},
             }},
    .states = {"sum"},
    .layout = layout_of,
    .prepare = prepare,
    .drifts = drifts,
    .kernels = kernels,
};
