/* The baseline `memory`: the workloads' arithmetic alone, on one thread, in plain arrays on huge pages. */
#include "common/base/pages.h"
#include "common/base/vector.h"
#include "psbench/bench.h"

#define ROWS_AHEAD 8

typedef struct {
    float *weights, *gradient, *values;
    uint64_t random;
    int64_t ids[SPARSE_IDS];
} PsArrays;

ALWAYS_INLINE void descend_and_read(float *restrict weights, const float *restrict gradient,
                                    float *restrict values)
{
    for (size_t i = 0; i < DENSE_SIZE; i++)
        values[i] = weights[i] -= RATE * gradient[i];
}

FOR_EACH_ISA(void, dense_loops, (const PsArrays *arrays),
             descend_and_read(arrays->weights, arrays->gradient, arrays->values););

static void step_dense(void *object)
{
    dense_loops[isa_best()](object);
}

ALWAYS_INLINE float *row_of(const PsArrays *arrays, size_t position)
{
    for (size_t column = 0; position + ROWS_AHEAD < SPARSE_IDS && column < SPARSE_WIDTH; column += 16)
        __builtin_prefetch(arrays->weights + arrays->ids[position + ROWS_AHEAD] * SPARSE_WIDTH + column);
    return arrays->weights + arrays->ids[position] * SPARSE_WIDTH;
}

ALWAYS_INLINE void gather_and_descend(const PsArrays *arrays, const float *restrict gradient,
                                      float *restrict values)
{
    for (size_t i = 0; i < SPARSE_IDS; i++)
        memcpy(values + i * SPARSE_WIDTH, row_of(arrays, i), SPARSE_WIDTH * sizeof(float));
    for (size_t i = 0; i < SPARSE_IDS; i++) {
        float *row = row_of(arrays, i);
        for (size_t column = 0; column < SPARSE_WIDTH; column++)
            row[column] -= RATE * gradient[i * SPARSE_WIDTH + column];
    }
}

FOR_EACH_ISA(void, sparse_loops, (const PsArrays *arrays),
             gather_and_descend(arrays, arrays->gradient, arrays->values););

static void step_sparse(void *object)
{
    PsArrays *arrays = object;
    bench_draw_ids(&arrays->random, arrays->ids, SPARSE_IDS, SPARSE_ROWS);
    sparse_loops[isa_best()](arrays);
}

static float *floats_new(size_t count, float value)
{
    float *values = pages_new(count * sizeof(float));
    if (!values)
        bench_fail("memory: the system refused %zu floats", count);
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

static void measure(const char *name, size_t n_weights, size_t count, void (*step)(void *arrays))
{
    if (!bench_wants(name))
        return;
    PsArrays arrays = {floats_new(n_weights, 0), floats_new(count, 1), floats_new(count, 1)};
    g_autofree PsSamples *samples = g_new(PsSamples, 1);
    bench_time((PsTask){step, &arrays}, samples);
    if (!(arrays.values[0] <= 0))
        bench_fail("memory: %s has read %g, which no weight can be", name, arrays.values[0]);
    bench_report_steps(name, samples, 1);
    pages_free(arrays.weights, n_weights * sizeof(float));
    pages_free(arrays.gradient, count * sizeof(float));
    pages_free(arrays.values, count * sizeof(float));
}

void suite_arithmetic(void)
{
    measure("dense", DENSE_SIZE, DENSE_SIZE, step_dense);
    measure("sparse", (size_t)SPARSE_ROWS * SPARSE_WIDTH, (size_t)SPARSE_IDS * SPARSE_WIDTH, step_sparse);
}
