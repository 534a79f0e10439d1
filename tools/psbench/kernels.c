/* What the arithmetic costs: the store's own Adam in this process against memcpy, and a sync step against an
 * async one. */
#include <signal.h>

#include "psbench/load.h"
#include "server/store/dense/dense.h"
#include "server/store/part.h"

#define DENSE_BYTES (DENSE_SIZE * sizeof(float))

typedef struct {
    PsPart *part;
    PsDense *dense;
    float *gradient, *copy;
    size_t stride; /* between the gradients of two blocks; 0 keeps the gradient in cache */
} PsArithmetic;

static void step_copy(void *object)
{
    PsArithmetic *arithmetic = object;
    memcpy(arithmetic->copy, arithmetic->gradient, DENSE_BYTES);
}

static void step_adam(void *object)
{
    PsArithmetic *arithmetic = object;
    PsDense *dense = arithmetic->dense;
    PsUpdater updater;
    updater_init(&updater, &arithmetic->part->optimizer);
    for (uint32_t place = 0; place < dense->n_blocks; place++)
        dense_update(dense, place, arithmetic->gradient + place * arithmetic->stride, &updater);
    if (updater.n_overflows)
        bench_fail("adam left %zu elements as they were", updater.n_overflows);
}

static void compare_adam(void)
{
    PsBudget budget = {SIZE_MAX / 2};
    PsStore store;
    store_init(&store, &budget, NULL);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adam";
    PsDefinition definition;
    g_autoptr(PsPart) part = NULL;
    PsError error;
    if (definition_init(&definition, "w", &(int64_t){DENSE_SIZE}, 1, 0, &spec, &error) != PS_OK ||
        part_new(&definition, (PsShard){0, 1}, &store, &part, &error) != PS_OK)
        bench_fail("%s", error.message);
    PsArithmetic arithmetic = {part, part->storage, pages_new(DENSE_BYTES), pages_new(DENSE_BYTES),
                               BLOCK_ELEMENTS};
    if (!arithmetic.gradient || !arithmetic.copy)
        bench_fail("out of memory");
    for (size_t i = 0; i < DENSE_SIZE; i++)
        arithmetic.gradient[i] = 1;

    PsTask copy = {step_copy, &arithmetic}, adam = {step_adam, &arithmetic};
    PsComparison comparison = bench_compare(copy, adam);
    bench_report("memcpy", comparison.base, "us for 64 MiB");
    bench_report("adam", comparison.ratio, "times that");
    arithmetic.stride = 0;
    bench_report("adam, gradient in cache", bench_compare(copy, adam).ratio, "times that");
    pages_free(arithmetic.gradient, DENSE_BYTES);
    pages_free(arithmetic.copy, DENSE_BYTES);
}

static void compare_modes(void)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsWorkload stepping = workloads[DENSE];
    stepping.step = load_step_sync;
    g_autoptr(PsLoad) async = load_new(bench_join(daemon.address, "async", "async", 0, 1), workloads[DENSE]);
    g_autoptr(PsLoad) sync = load_new(bench_join(daemon.address, "sync", "sync", 0, 1), stepping);
    PsComparison comparison = bench_compare(load_task(async), load_task(sync));
    load_check(async, &async->n_steps);
    load_check(sync, &sync->n_steps);
    bench_report("dense async", comparison.base, "us a step");
    bench_report("dense sync", comparison.ratio, "times that");
    bench_leave(async->client);
    bench_leave(sync->client);
    daemon_stop(&daemon, SIGTERM);
}

void suite_kernels(void)
{
    compare_adam();
    compare_modes();
}
