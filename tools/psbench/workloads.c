/* The four workloads, through the public API with default settings. Each checks the values that come back. */
#include <math.h>
#include <signal.h>

#include "psbench/bench.h"

typedef struct {
    PsClient *client;
    size_t n_variables, size;
    PsVariable *variables[MANY_COUNT];
    float *gradient, *values;
    uint64_t random;
    int64_t ids[SPARSE_IDS];
} PsWorkload;

/* Every gradient is 1. */
static void check_values(const char *name, const float *values, size_t count, size_t n_updates)
{
    float expected = 0;
    for (size_t i = 0; i < n_updates; i++)
        expected -= RATE;
    for (size_t i = 0; i < count; i++)
        if (fabsf(values[i] - expected) > -1e-5f * expected)
            bench_fail("%s: element %zu is %g after %zu updates, not %g", name, i, values[i], n_updates,
                       expected);
}

static void step_send(void *object)
{
    PsWorkload *load = object;
    ps_send(load->variables[0], load->gradient, load->size, NULL);
    bench_check(ps_wait(load->client));
}

static void step_send_and_get(void *object)
{
    PsWorkload *load = object;
    for (size_t i = 0; i < load->n_variables; i++) {
        ps_send(load->variables[i], load->gradient + i * load->size, load->size, NULL);
        ps_get(load->variables[i], load->values + i * load->size, load->size, NULL);
    }
    bench_check(ps_wait(load->client));
}

static void run_dense(PsClient *client, const char *name, size_t n_variables, size_t size,
                      void (*step)(void *object))
{
    g_autofree float *gradient = bench_floats(n_variables * size, 1),
                     *values = bench_floats(n_variables * size, 1);
    PsWorkload load = {client, n_variables, size, .gradient = gradient, .values = values};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    for (size_t i = 0; i < n_variables; i++) {
        g_autofree char *numbered = g_strdup_printf("%s%zu", name, i);
        bench_check(
            ps_declare_dense(client, numbered, &(int64_t){(int64_t)size}, 1, &spec, &load.variables[i]));
    }
    size_t n_steps = 0;
    double time = bench_time(step, &load, &n_steps);
    if (step == step_send)
        ps_get(load.variables[0], values, size, NULL);
    bench_check(ps_wait(client));
    check_values(name, values, n_variables * size, n_steps);
    bench_report(name, time, "us a step");
}

static void step_sparse(void *object)
{
    PsWorkload *load = object;
    bench_draw_ids(&load->random, load->ids);
    ps_prefetch(load->variables[0], load->ids, SPARSE_IDS, load->values, NULL);
    bench_check(ps_wait(load->client));
    ps_send_rows(load->variables[0], load->ids, SPARSE_IDS, load->gradient, NULL);
    bench_check(ps_wait(load->client));
}

/* Draws the steps' ids again, and checks the rows of the last. */
static void check_sparse(PsWorkload *load, size_t n_steps)
{
    g_autofree uint32_t *counts = g_new0(uint32_t, SPARSE_ROWS);
    load->random = 0;
    for (size_t step = 0; step < n_steps; step++) {
        bench_draw_ids(&load->random, load->ids);
        for (size_t i = 0; i < SPARSE_IDS; i++)
            counts[load->ids[i]]++;
    }
    ps_prefetch(load->variables[0], load->ids, SPARSE_IDS, load->values, NULL);
    bench_check(ps_wait(load->client));
    for (size_t i = 0; i < SPARSE_IDS; i++)
        check_values("sparse", load->values + i * SPARSE_WIDTH, SPARSE_WIDTH, counts[load->ids[i]]);
}

static void run_sparse(PsClient *client)
{
    size_t count = (size_t)SPARSE_IDS * SPARSE_WIDTH, n_steps = 0;
    g_autofree float *gradient = bench_floats(count, 1), *values = bench_floats(count, 0);
    PsWorkload load = {client, .gradient = gradient, .values = values};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    bench_check(ps_declare_table(client, "sparse", SPARSE_WIDTH, &spec, &load.variables[0]));
    for (int64_t id = 0; id < SPARSE_ROWS; id++) {
        load.ids[id % SPARSE_IDS] = id;
        if ((id + 1) % SPARSE_IDS == 0)
            ps_assign_rows(load.variables[0], load.ids, SPARSE_IDS, values, NULL);
    }
    bench_check(ps_wait(client));
    double time = bench_time(step_sparse, &load, &n_steps);
    check_sparse(&load, n_steps);
    bench_report("sparse", time, "us a step");
}

void suite_workloads(void)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsClient *client = bench_connect(&daemon, "async");
    if (bench_wants("ping"))
        run_dense(client, "ping", 1, PING_SIZE, step_send);
    if (bench_wants("many"))
        run_dense(client, "many", MANY_COUNT, MANY_SIZE, step_send_and_get);
    if (bench_wants("dense"))
        run_dense(client, "dense", 1, DENSE_SIZE, step_send_and_get);
    if (bench_wants("sparse"))
        run_sparse(client);
    bench_check(ps_complete(client));
    bench_check(ps_close(client));
    daemon_stop(&daemon, SIGTERM);
}
