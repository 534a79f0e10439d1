#include "psbench/load.h"

#include <math.h>

static void step_send(void *object)
{
    PsLoad *load = object;
    ps_send(load->variables[0], load->gradient, load->workload.size, NULL);
    if (load->is_sync)
        ps_step(load->client, NULL);
    bench_check(ps_wait(load->client));
    load->n_steps++;
}

static void step_send_and_get(void *object)
{
    PsLoad *load = object;
    size_t size = load->workload.size;
    for (size_t i = 0; i < load->workload.n_variables; i++) {
        ps_send(load->variables[i], load->gradient + i * size, size, NULL);
        ps_get(load->variables[i], load->values + i * size, size, NULL);
    }
    bench_check(ps_wait(load->client));
    load->n_steps++;
}

static void begin_getting_all(PsLoad *load)
{
    size_t size = load->workload.size;
    for (size_t i = 0; i < load->workload.n_variables; i++)
        ps_get(load->variables[i], load->values + i * size, size, NULL);
}

void load_begin_sync_step(PsLoad *load)
{
    size_t size = load->workload.size;
    for (size_t i = 0; i < load->workload.n_variables; i++)
        ps_send(load->variables[i], load->gradient + i * size, size, NULL);
    ps_step(load->client, NULL);
    begin_getting_all(load);
    load->n_steps++;
}

void load_step_sync(void *object)
{
    PsLoad *load = object;
    load_begin_sync_step(load);
    bench_check(ps_wait(load->client));
}

static void step_sparse(void *object)
{
    PsLoad *load = object;
    size_t n_ids = load->workload.size;
    bench_draw_ids(&load->random, load->ids, n_ids, load->workload.n_rows);
    ps_prefetch(load->variables[0], load->ids, n_ids, load->values, NULL);
    bench_check(ps_wait(load->client));
    ps_send_rows(load->variables[0], load->ids, n_ids, load->gradient, NULL);
    if (load->is_sync)
        ps_step(load->client, NULL);
    bench_check(ps_wait(load->client));
    load->n_steps++;
}

const PsWorkload workloads[N_WORKLOADS] = {
    [PING] = {"ping", step_send, 1, PING_SIZE},
    [MANY] = {"many", step_send_and_get, MANY_COUNT, MANY_SIZE},
    [DENSE] = {"dense", step_send_and_get, 1, DENSE_SIZE},
    [SPARSE] = {"sparse", step_sparse, 1, SPARSE_IDS, SPARSE_ROWS},
};

/* Where a trainer's sequence of ids starts. */
static uint64_t seed_of(int rank)
{
    return (uint64_t)rank << 48;
}

/* With zeros. The rows are a whole number of steps' ids. */
static void fill_table(PsLoad *load)
{
    size_t n_ids = load->workload.size;
    for (size_t first = 0; first < load->workload.n_rows; first += n_ids) {
        for (size_t i = 0; i < n_ids; i++)
            load->ids[i] = (int64_t)(first + i);
        ps_assign_rows(load->variables[0], load->ids, n_ids, load->values, NULL);
    }
    bench_check(ps_wait(load->client));
}

static float *floats_new(const PsWorkload *workload, size_t count, float value)
{
    if (!workload->in_buffers)
        return bench_floats(count, value);
    float *values = NULL;
    bench_check(ps_buffer_new(count * sizeof(float), (void **)&values));
    for (size_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

static void floats_free(const PsWorkload *workload, float *values)
{
    if (workload->in_buffers)
        bench_check(ps_buffer_free(values));
    else
        g_free(values);
}

PsLoad *load_new(PsClient *client, PsWorkload workload)
{
    size_t count = workload.size * (workload.n_rows ? SPARSE_WIDTH : workload.n_variables);
    workload.in_buffers |= bench_flags.buffers;
    PsLoad *load = g_new(PsLoad, 1);
    *load = (PsLoad){.workload = workload,
                     .client = client,
                     .variables = g_new(PsVariable *, workload.n_variables),
                     .gradient = floats_new(&workload, count, 1),
                     .values = floats_new(&workload, count, workload.n_rows ? 0 : 1),
                     .random = seed_of(ps_rank(client))};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    if (workload.n_rows) {
        load->ids = g_new(int64_t, workload.size);
        bench_check(ps_declare_table(client, workload.name, SPARSE_WIDTH, &spec, &load->variables[0]));
        if (ps_rank(client) == 0)
            fill_table(load);
        return load;
    }
    for (size_t i = 0; i < workload.n_variables; i++) {
        g_autofree char *name = g_strdup_printf("%s%zu", workload.name, i);
        bench_check(ps_declare_dense(client, name, &(int64_t){(int64_t)workload.size}, 1, &spec,
                                     &load->variables[i]));
    }
    return load;
}

void load_free(PsLoad *load)
{
    g_free(load->variables);
    floats_free(&load->workload, load->gradient);
    floats_free(&load->workload, load->values);
    g_free(load->ids);
    g_free(load);
}

PsTask load_task(PsLoad *load)
{
    return (PsTask){load->is_sync && load->workload.step == step_send_and_get ? load_step_sync
                                                                              : load->workload.step,
                    load};
}

static void check_values(const PsLoad *load, const float *values, size_t count, size_t n_updates)
{
    float expected = 0;
    for (size_t i = 0; i < n_updates; i++)
        expected -= RATE;
    for (size_t i = 0; i < count; i++)
        if (!(fabsf(values[i] - expected) <= -1e-5f * expected))
            bench_fail("%s: element %zu is %g after %zu updates, not %g", load->workload.name, i, values[i],
                       n_updates, expected);
}

void load_check_sync(const PsLoad *load)
{
    check_values(load, load->values, load->workload.n_variables * load->workload.size, load->n_steps);
}

/* Draws all steps' ids again, and checks the rows of the last. */
static void check_table(PsLoad *load, const size_t *n_steps)
{
    size_t n_ids = load->workload.size;
    g_autofree uint32_t *counts = g_new0(uint32_t, load->workload.n_rows);
    for (int rank = 0; rank < ps_trainers(load->client); rank++) {
        uint64_t random = seed_of(rank);
        for (size_t step = 0; step < n_steps[rank]; step++) {
            bench_draw_ids(&random, load->ids, n_ids, load->workload.n_rows);
            for (size_t i = 0; i < n_ids; i++)
                counts[load->ids[i]]++;
        }
    }
    ps_prefetch(load->variables[0], load->ids, n_ids, load->values, NULL);
    bench_check(ps_wait(load->client));
    for (size_t i = 0; i < n_ids; i++)
        check_values(load, load->values + i * SPARSE_WIDTH, SPARSE_WIDTH, counts[load->ids[i]]);
}

void load_check(PsLoad *load, const size_t *n_steps)
{
    if (load->workload.n_rows) {
        check_table(load, n_steps);
        return;
    }
    size_t n_updates = 0;
    for (int rank = 0; rank < ps_trainers(load->client); rank++)
        n_updates += n_steps[rank];
    if (load->workload.step == step_send || n_updates != load->n_steps) { /* else the last step got them */
        begin_getting_all(load);
        bench_check(ps_wait(load->client));
    }
    check_values(load, load->values, load->workload.n_variables * load->workload.size, n_updates);
}
