/* torch.optim.SGD */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    MOMENTUM,
    DAMPENING,
    WEIGHT_DECAY,
    NESTEROV
};

static unsigned layout_of(const double *settings)
{
    return settings[MOMENTUM] != 0 ? HAS_FIRST : 0;
}

static const char *objection(const double *settings)
{
    bool fits = settings[NESTEROV] == 0 || (settings[MOMENTUM] > 0 && settings[DAMPENING] == 0);
    return fits ? NULL : "nesterov needs a momentum above 0 and no dampening";
}

static PsRates prepare(const double *settings, uint32_t update)
{
    bool damped = update > 1 && settings[MOMENTUM] != 0;
    return (PsRates){
        .lr = (float)settings[LR],
        .weight_decay = (float)settings[WEIGHT_DECAY],
        .momentum = (float)settings[MOMENTUM],
        .damping = damped ? (float)(1 - settings[DAMPENING]) : 1,
        .ahead = settings[NESTEROV] != 0 ? 1 : 0,
        .behind = settings[NESTEROV] != 0 ? (float)settings[MOMENTUM] : 1,
    };
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    gradient += rates->weight_decay * x.value;
    if (layout & HAS_FIRST) {
        x.first = rates->momentum * x.first + rates->damping * gradient;
        gradient = rates->ahead * gradient + rates->behind * x.first;
    }
    x.value -= rates->lr * gradient;
    return x;
}

DEFINE_KERNELS(rule, 0, HAS_FIRST);

const PsOptimizerKind optimizer_sgd = {
    .form = {"sgd",
             {
                 [LR] = {"lr", 1e-3, RANGE_NOT_NEGATIVE},
                 [MOMENTUM] = {"momentum", 0, RANGE_NOT_NEGATIVE},
                 [DAMPENING] = {"dampening", 0, RANGE_ANY},
                 [WEIGHT_DECAY] = {"weight_decay", 0, RANGE_NOT_NEGATIVE},
                 [NESTEROV] = {"nesterov", 0, RANGE_FLAG},
             }},
    .states = {"momentum_buffer"},
    .layout = layout_of,
    .prepare = prepare,
    .kernels = kernels,
    .objection = objection,
};
