/* Turns an optimizer's rule for one element into its vectorised kernels. */
#pragma once

#include <math.h>

#include "server/store/optimizers/optimizer.h"

typedef struct {
    float value, first, second, third; /* the states are those of PsOptimizerKind.states, 0 if absent */
} PsElement;

enum {
    HAS_FIRST = 1,
    HAS_SECOND = 2,
    HAS_THIRD = 4
};

typedef PsElement PsRule(PsElement x, float gradient, const PsRates *rates, unsigned layout);

/* In integers, since the compiler would turn a choice between floats into a slow masked store. */
ALWAYS_INLINE float keep_if(int32_t fault, float old, float new)
{
    int32_t bits = (float_bits(old) & fault) | (float_bits(new) & ~fault);
    __builtin_memcpy(&new, &bits, sizeof new);
    return new;
}

ALWAYS_INLINE size_t kernel_loop(PsRule *rule, unsigned layout, PsRates rates, float *values, size_t stride,
                                 const float *gradient, size_t count)
{
    float *first = values + (layout & HAS_FIRST ? stride : 0);
    float *second = first + (layout & HAS_SECOND ? stride : 0);
    float *third = second + (layout & HAS_THIRD ? stride : 0);
    int32_t n_faults = 0;
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (size_t i = 0; i < count; i++) {
        PsElement old = {values[i], layout & HAS_FIRST ? first[i] : 0, layout & HAS_SECOND ? second[i] : 0,
                         layout & HAS_THIRD ? third[i] : 0};
        PsElement new = rule(old, gradient[i], &rates, layout);
        int32_t fault = float_fault(new.value) | float_fault(new.first) | float_fault(new.second) |
                        float_fault(new.third);
        n_faults -= fault;
        values[i] = keep_if(fault, old.value, new.value);
        if (layout & HAS_FIRST)
            first[i] = keep_if(fault, old.first, new.first);
        if (layout & HAS_SECOND)
            second[i] = keep_if(fault, old.second, new.second);
        if (layout & HAS_THIRD)
            third[i] = keep_if(fault, old.third, new.third);
    }
    return (size_t)n_faults;
}

/* Makes the layout a constant in each loop. A layout has the states of `always`, and some of `sometimes`. */
ALWAYS_INLINE size_t kernel_choose(PsRule *rule, unsigned always, unsigned sometimes, unsigned layout,
                                   const PsRates *rates, float *values, size_t stride, const float *gradient,
                                   size_t count)
{
#define LAYOUT(bits)                                         \
    if (((bits) & ~sometimes) == always && layout == (bits)) \
    return kernel_loop(rule, bits, *rates, values, stride, gradient, count)
    LAYOUT(0u);
    LAYOUT(1u);
    LAYOUT(3u);
    LAYOUT(5u);
    LAYOUT(7u);
#undef LAYOUT
    g_assert_not_reached();
}

/* Defines `kernels`. Every layout but the empty one has the first state. */
#define DEFINE_KERNELS(rule, always, sometimes)                                                      \
    FOR_EACH_ISA(                                                                                    \
        size_t, kernels,                                                                             \
        (unsigned layout, const PsRates *rates, float *values, size_t stride, const float *gradient, \
         size_t count),                                                                              \
        return kernel_choose(rule, always, sometimes, layout, rates, values, stride, gradient, count);)
