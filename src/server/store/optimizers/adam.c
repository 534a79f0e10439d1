/* torch.optim.Adam and AdamW, which differ only in how they decay weights. */
#include "server/store/optimizers/kernel.h"

enum {
    LR,
    BETA1,
    BETA2,
    EPS,
    WEIGHT_DECAY,
    AMSGRAD
};

static unsigned layout_of(const double *settings)
{
    return HAS_FIRST | HAS_SECOND | (settings[AMSGRAD] != 0 ? HAS_THIRD : 0);
}

static bool drifts(const double *settings)
{
    return true;
}

/* 1 - beta^n, by squaring, since pow() differs between versions of libm. */
static double bias(double beta, uint32_t n)
{
    double power = 1;
    for (; n && beta > 0x1p-64; n >>= 1, beta *= beta)
        if (n & 1)
            power *= beta;
    return n ? 1 : 1 - power;
}

static PsRates prepare_adam(const double *settings, uint32_t update)
{
    return (PsRates){
        .lr = (float)(settings[LR] / bias(settings[BETA1], update)),
        .correction = (float)(1 / sqrt(bias(settings[BETA2], update))),
        .rest1 = (float)(1 - settings[BETA1]),
        .beta2 = (float)settings[BETA2],
        .rest2 = (float)(1 - settings[BETA2]),
        .eps = (float)settings[EPS],
        .weight_decay = (float)settings[WEIGHT_DECAY],
        .shrink = 1,
        .behind = (float)settings[AMSGRAD],
    };
}

static PsRates prepare_adamw(const double *settings, uint32_t update)
{
    PsRates rates = prepare_adam(settings, update);
    rates.weight_decay = 0;
    rates.shrink = (float)(1 - settings[LR] * settings[WEIGHT_DECAY]);
    return rates;
}

ALWAYS_INLINE PsElement rule(PsElement x, float gradient, const PsRates *rates, unsigned layout)
{
    gradient += rates->weight_decay * x.value;
    x.first += rates->rest1 * (gradient - x.first);
    x.second = rates->beta2 * x.second + rates->rest2 * gradient * gradient;
    float square = x.second;
    if (layout & HAS_THIRD)
        square = x.third = MAX(rates->behind * x.third, x.second);
    x.value =
        rates->shrink * x.value - rates->lr * x.first / (sqrtf(square) * rates->correction + rates->eps);
    return x;
}

DEFINE_KERNELS(rule, HAS_FIRST | HAS_SECOND, HAS_THIRD);

#define ADAM(name, default_decay, prepare_rates, other)                                        \
    {                                                                                          \
        .form = {name,                                                                         \
                 {                                                                             \
                     [LR] = {"lr", 1e-3, RANGE_NOT_NEGATIVE},                                  \
                     [BETA1] = {"beta1", 0.9, RANGE_BELOW_ONE},                                \
                     [BETA2] = {"beta2", 0.999, RANGE_BELOW_ONE},                              \
                     [EPS] = {"eps", 1e-8, RANGE_NOT_NEGATIVE},                                \
                     [WEIGHT_DECAY] = {"weight_decay", default_decay, RANGE_NOT_NEGATIVE},     \
                     [AMSGRAD] = {"amsgrad", 0, RANGE_FLAG},                                   \
                 }},                                                                           \
        .states = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}, .layout = layout_of,            \
        .prepare = (prepare_rates), .drifts = drifts, .kernels = kernels, .relative = (other), \
    }

const PsOptimizerKind optimizer_adam = ADAM("adam", 0, prepare_adam, NULL);
const PsOptimizerKind optimizer_adamw = ADAM("adamw", 1e-2, prepare_adamw, &optimizer_adam);
