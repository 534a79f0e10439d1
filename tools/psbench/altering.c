/* What altering a large table does to another job on the same shard. That job takes small steps all the time,
 * and each figure is its longest step while one alteration lasts, or while nothing happens for as long. */
#include <signal.h>

#include "psbench/bench.h"

enum {
    N_ROWS = 10000000,
    WIDTH = 16,
    FILLED_AT_ONCE = 65536
};

typedef struct {
    PsClient *client;
    PsVariable *variable;
    atomic_bool stops;
    size_t n_steps;
    double longest; /* seconds */
} PsBystander;

static void *keep_stepping(void *object)
{
    PsBystander *bystander = object;
    float gradient[PING_SIZE] = {0}, values[PING_SIZE];
    for (; !bystander->stops; bystander->n_steps++) {
        double began = bench_now();
        ps_send(bystander->variable, gradient, PING_SIZE, NULL);
        ps_step(bystander->client, NULL);
        ps_get(bystander->variable, values, PING_SIZE, NULL);
        bench_check(ps_wait(bystander->client));
        bystander->longest = MAX(bystander->longest, bench_now() - began);
    }
    return NULL;
}

/* Without an alteration it waits for `idle` seconds. Returns how long it took. */
static double measure(const char *name, PsBystander *bystander, PsVariable *table,
                      const PsAlteration *alteration, double idle)
{
    *bystander = (PsBystander){.client = bystander->client, .variable = bystander->variable};
    pthread_t thread;
    if (pthread_create(&thread, NULL, keep_stepping, bystander) != 0)
        bench_fail("cannot start a thread");
    double began = bench_now();
    if (alteration)
        bench_check(ps_alter(table, alteration));
    else
        g_usleep((gulong)(idle * 1e6));
    double seconds = bench_now() - began;
    bystander->stops = true;
    pthread_join(thread, NULL);
    bench_report_of(name, "lasts", seconds * 1e3, "ms");
    bench_report_of(name, "other job's longest step", bystander->longest * 1e3, "ms");
    bench_report_of(name, "other job's rate", (double)bystander->n_steps / seconds, "steps a second");
    return seconds;
}

static PsVariable *fill_table(PsClient *client)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adagrad";
    spec.max_rows = 2 * (uint64_t)N_ROWS;
    PsVariable *table = NULL;
    bench_check(ps_declare_table(client, "table", WIDTH, &spec, &table));
    g_autofree float *gradients = bench_floats((size_t)FILLED_AT_ONCE * WIDTH, 1);
    g_autofree int64_t *ids = g_new(int64_t, FILLED_AT_ONCE);
    for (size_t first = 0, n_rows = bench_size(N_ROWS); first < n_rows; first += FILLED_AT_ONCE) {
        for (size_t i = 0; i < FILLED_AT_ONCE; i++)
            ids[i] = (int64_t)(first + i);
        ps_send_rows(table, ids, MIN(n_rows - first, FILLED_AT_ONCE), gradients, NULL);
        bench_check(ps_wait(client));
    }
    return table;
}

void suite_altering(void)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsClient *owner = bench_join(daemon.address, "altered", "async", 0, 1);
    PsVariable *table = fill_table(owner);
    PsBystander bystander = {.client = bench_join(daemon.address, "other", "sync", 0, 1)};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    bench_check(
        ps_declare_dense(bystander.client, "w", &(int64_t){PING_SIZE}, 1, &spec, &bystander.variable));

    PsAlteration limit = PS_ALTERATION_INIT, optimizer = PS_ALTERATION_INIT;
    limit.max_rows = 3 * (uint64_t)N_ROWS;
    optimizer.optimizer = "adam";
    measure("limit", &bystander, table, &limit, 0);
    measure("rest", &bystander, table, NULL, measure("optimizer", &bystander, table, &optimizer, 0));
    bench_leave(bystander.client);
    bench_leave(owner);
    daemon_stop(&daemon, SIGTERM);
}
