#include "common/base/vector.h"

PsIsa isa_best(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        return ISA_AVX512;
    if (__builtin_cpu_supports("avx2"))
        return ISA_AVX2;
#endif
    return ISA_BASE;
}

/* NOLINTBEGIN(bugprone-macro-repeated-side-effects): each repetition is a function of its own */
/* Many values are seldom in cache, and four stretches side by side come from memory faster than one. */
FOR_EACH_ISA(bool, has_fault, (const float *values, size_t count), {
    int32_t fault = 0;
    size_t stretch = count / 4096 * 1024;
    for (size_t i = 0; i < stretch; i++) {
        _Pragma("GCC unroll 4") for (size_t j = 0; j < 4; j++) fault |= float_fault(values[j * stretch + i]);
    }
    for (size_t i = 4 * stretch; i < count; i++)
        fault |= float_fault(values[i]);
    return fault;
});

FOR_EACH_ISA(bool, copy_finite, (float *restrict out, const float *restrict values, size_t count), {
    int32_t faults = 0;
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        int32_t fault = float_fault(value), bits = float_bits(value) & ~fault;
        __builtin_memcpy(&out[i], &bits, sizeof bits);
        faults |= fault;
    }
    return !faults;
});

/* Magnitudes have the order of their bits, and a NaN's are above all others. The values are seldom in cache,
 * and eight stretches side by side come from memory faster than one. */
FOR_EACH_ISA(bool, reaches, (const float *values, size_t count, int32_t limit), {
    int32_t reached = 0;
    size_t stretch = count / 8;
    for (size_t i = 0; i < stretch; i++) {
        _Pragma("GCC unroll 8") for (size_t j = 0; j < 8; j++) reached |=
            -((float_bits(values[j * stretch + i]) & 0x7fffffff) >= limit);
    }
    for (size_t i = 8 * stretch; i < count; i++)
        reached |= -((float_bits(values[i]) & 0x7fffffff) >= limit);
    return reached;
});

FOR_EACH_ISA(void, add, (float *restrict sum, const float *restrict values, float weight, size_t count), {
    for (size_t i = 0; i < count; i++)
        sum[i] += weight * values[i];
});

FOR_EACH_ISA(void, add_pair,
             (float *restrict sum, const float *first, float first_weight, const float *second,
              float second_weight, size_t count),
             {
                 for (size_t i = 0; i < count; i++)
                     sum[i] = first[i] * first_weight + second_weight * second[i];
             });

/* Rows are short, so they go in stretches of a fixed length, for which the loop needs no beginning and no
 * end. */
FOR_EACH_ISA(void, add_rows, (float *restrict sums, const float *restrict rows, PsRowTerms terms), {
    for (size_t term = 0; term < terms.count; term++) {
        float *sum = sums + (terms.to[term] - terms.first) * terms.width, weight = terms.weights[term];
        const float *row = rows + terms.from[term] * terms.width;
        size_t done = 0;
        for (; done + 16 <= terms.width; done += 16)
            for (size_t i = 0; i < 16; i++)
                sum[done + i] += weight * row[done + i];
        for (; done < terms.width; done++)
            sum[done] += weight * row[done];
    }
});

FOR_EACH_ISA(void, scale, (float *values, float factor, float divisor, size_t count), {
    for (size_t i = 0; i < count; i++)
        values[i] = values[i] * factor / divisor;
});

FOR_EACH_ISA(void, narrow, (uint16_t *restrict out, const float *restrict values, size_t count), {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)float_bits(values[i]);
        bool nan = (int32_t)(bits & 0x7fffffff) > 0x7f800000;
        out[i] = (uint16_t)((nan ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
    }
});

FOR_EACH_ISA(void, widen, (float *restrict out, const uint16_t *restrict values, size_t count), {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = (uint32_t)values[i] << 16;
        __builtin_memcpy(&out[i], &bits, sizeof bits);
    }
});
/* NOLINTEND(bugprone-macro-repeated-side-effects) */

PsVectorKernels vector_kernels(PsIsa isa)
{
    return (PsVectorKernels){has_fault[isa], copy_finite[isa], narrow[isa],   widen[isa],
                             add[isa],       add_pair[isa],    add_rows[isa], scale[isa]};
}

size_t vector_find_fault(const float *values, size_t count)
{
    if (!has_fault[isa_best()](values, count))
        return count;
    size_t position = 0;
    while (position < count && !float_fault(values[position]))
        position++;
    return position;
}

bool vector_copy_finite(float *out, const float *values, size_t count)
{
    return copy_finite[isa_best()](out, values, count);
}

bool vector_is_within(const float *values, size_t count, float limit)
{
    return !reaches[isa_best()](values, count, float_bits(limit));
}

void vector_narrow(uint16_t *out, const float *values, size_t count)
{
    narrow[isa_best()](out, values, count);
}

void vector_widen(float *out, const uint16_t *values, size_t count)
{
    widen[isa_best()](out, values, count);
}

void vector_add(float *sum, const float *values, float weight, size_t count)
{
    add[isa_best()](sum, values, weight, count);
}

void vector_add_pair(float *sum, const float *first, float first_weight, const float *second,
                     float second_weight, size_t count)
{
    add_pair[isa_best()](sum, first, first_weight, second, second_weight, count);
}

void vector_add_rows(float *sums, const float *rows, PsRowTerms terms)
{
    add_rows[isa_best()](sums, rows, terms);
}

void vector_scale(float *values, float factor, float divisor, size_t count)
{
    if (factor != 1 || divisor != 1)
        scale[isa_best()](values, factor, divisor, count);
}
