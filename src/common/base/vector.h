/* Loops over floats, compiled once for each instruction set and chosen at run time. They neither fuse nor
 * reorder operations, so every instruction set gives the same bits. */
#pragma once

#include "common/base/base.h"

typedef enum {
    ISA_SCALAR, /* the reference that tests compare the others with */
    ISA_BASE,   /* SSE2 or NEON, which every such processor has */
    ISA_AVX2,
    ISA_AVX512,
    N_ISAS,
} PsIsa;

/* The widest that this processor runs. */
PsIsa isa_best(void);

#ifdef __clang__
#define TARGET_SCALAR __attribute__((optnone))
#else
#define TARGET_SCALAR __attribute__((optimize("no-tree-vectorize", "fp-contract=off")))
#endif
#ifdef __x86_64__
#define TARGET_AVX2 __attribute__((target("avx2")))
#define TARGET_AVX512 __attribute__((target("avx512f")))
#else
#define TARGET_AVX2
#define TARGET_AVX512
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* Defines `name`, an array with one function for each instruction set, all with the same body. */
#define FOR_EACH_ISA(Result, name, parameters, ...)                                                     \
    TARGET_SCALAR static Result name##_scalar parameters                                                \
    {                                                                                                   \
        __VA_ARGS__                                                                                     \
    }                                                                                                   \
    static Result name##_base parameters{__VA_ARGS__} TARGET_AVX2 static Result name##_avx2 parameters{ \
        __VA_ARGS__} TARGET_AVX512 static Result name##_avx512 parameters                               \
    {                                                                                                   \
        __VA_ARGS__                                                                                     \
    }                                                                                                   \
    static __typeof__(name##_base) *const name[N_ISAS] = {name##_scalar, name##_base, name##_avx2,      \
                                                          name##_avx512}

ALWAYS_INLINE int32_t float_bits(float value)
{
    int32_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* All ones for a NaN or an infinity, else 0. */
ALWAYS_INLINE int32_t float_fault(float value)
{
    return -((float_bits(value) & 0x7f800000) == 0x7f800000);
}

typedef struct {
    const uint32_t *to, *from;
    const float *weights;
    size_t count, width;
    uint32_t first; /* the number of the first row of the sums */
} PsRowTerms;

/* The loops behind the functions below, as compiled for one instruction set. */
typedef struct {
    bool (*has_fault)(const float *values, size_t count);
    bool (*copy_finite)(float *out, const float *values, size_t count);
    void (*narrow)(uint16_t *out, const float *values, size_t count);
    void (*widen)(float *out, const uint16_t *values, size_t count);
    void (*add)(float *sum, const float *values, float weight, size_t count);
    void (*add_pair)(float *sum, const float *first, float first_weight, const float *second,
                     float second_weight, size_t count);
    void (*add_rows)(float *sums, const float *rows, PsRowTerms terms);
    void (*scale)(float *values, float factor, float divisor, size_t count);
} PsVectorKernels;

PsVectorKernels vector_kernels(PsIsa isa);

/* The position of the first NaN or infinity, or `count` if there is none. */
size_t vector_find_fault(const float *values, size_t count);
/* Copies the values, with 0 for a NaN or an infinity, and returns whether there was none. It reads each value
 * once, so another process may be changing them. */
bool vector_copy_finite(float *out, const float *values, size_t count);
/* Whether every value is a number of smaller magnitude than `limit`. */
bool vector_is_within(const float *values, size_t count, float limit);
/* To bfloat16, rounded to nearest even, and back. A NaN stays a NaN. */
void vector_narrow(uint16_t *out, const float *values, size_t count);
void vector_widen(float *out, const uint16_t *values, size_t count);
/* sum += weight * values */
void vector_add(float *sum, const float *values, float weight, size_t count);
/* sum = first * first_weight + second_weight * second */
void vector_add_pair(float *sum, const float *first, float first_weight, const float *second,
                     float second_weight, size_t count);
/* For each term i, in order: sums[to[i] - first] += weights[i] * rows[from[i]] */
void vector_add_rows(float *sums, const float *rows, PsRowTerms terms);
/* values = values * factor / divisor */
void vector_scale(float *values, float factor, float divisor, size_t count);
