/* Whether psd's resident memory stays near what it charges to its budget, with many tables and with many
 * small variables, and what the checkpoints of those variables cost. Each workload gets a fresh psd. */
#include <signal.h>

#include "common/wire/placement.h"
#include "psbench/bench.h"

enum {
    WIDTH = 16,
    CALL_IDS = 1024,
    N_VARIABLES = 100000,
    VARIABLE_SIZE = 4,
    CHAIN_LENGTH = 8, /* psd's default: one full checkpoint, and seven that build on it */
};

static const struct {
    const char *name;
    size_t n_tables, n_rows;
} table_workloads[] = {
    {"small-tables", 2000, 100},
    {"medium-tables", 200, 30000},
    {"large-tables", 12, 1200000},
};

static void report_memory(const char *workload, const PsDaemon *daemon)
{
    bench_report_of(workload, "charged", bench_charged_mib(daemon), "MiB");
    bench_report_of(workload, "resident", bench_own_mib(daemon->pid), "MiB, without shared memory");
    bench_report_of(workload, "peak", bench_status_mib(daemon->pid, "VmHWM:"), "MiB resident");
}

/* ---- Tables ---- */

static void check_rows(PsClient *client, size_t n_rows)
{
    PsInfo **list = NULL;
    bench_check(ps_list(client, &list));
    for (PsInfo **info = list; *info; info++)
        if ((*info)->rows != n_rows)
            bench_fail("'%s' has %" PRIu64 " rows instead of %zu", (*info)->name, (*info)->rows, n_rows);
    ps_list_free(list);
}

/* The tables grow side by side, as in training. */
static void measure_tables(const char *workload, size_t n_tables, size_t n_rows)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsClient *client = bench_connect(&daemon, "async");
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adagrad";
    g_autofree PsVariable **tables = g_new(PsVariable *, n_tables);
    for (size_t i = 0; i < n_tables; i++) {
        g_autofree char *name = g_strdup_printf("table%zu", i);
        bench_check(ps_declare_table(client, name, WIDTH, &spec, &tables[i]));
    }
    g_autofree float *gradient = bench_floats((size_t)CALL_IDS * WIDTH, 1);
    for (size_t first = 0; first < n_rows; first += CALL_IDS) {
        int64_t ids[CALL_IDS];
        for (size_t i = 0; i < CALL_IDS; i++)
            ids[i] = (int64_t)((first + i) * GOLDEN_GAMMA);
        for (size_t i = 0; i < n_tables; i++)
            ps_send_rows(tables[i], ids, MIN(n_rows - first, CALL_IDS), gradient, NULL);
        bench_check(ps_wait(client));
    }
    check_rows(client, n_rows);
    report_memory(workload, &daemon);
    bench_leave(client);
    daemon_stop(&daemon, SIGTERM);
}

/* ---- Variables ---- */

typedef struct {
    PsDaemon daemon;
    PsClient *client;
    size_t n_variables;
    PsVariable **variables;
} PsModel;

static void declare_variables(PsModel *model)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adam";
    for (size_t i = 0; i < model->n_variables; i++) {
        g_autofree char *name = g_strdup_printf("layers.%zu.weight", i);
        bench_check(
            ps_declare_dense(model->client, name, &(int64_t){VARIABLE_SIZE}, 1, &spec, &model->variables[i]));
    }
}

static void update_variables(const PsModel *model)
{
    static const float gradient[VARIABLE_SIZE] = {1, 2, 3, 4};
    for (size_t i = 0; i < model->n_variables; i++)
        ps_send(model->variables[i], gradient, VARIABLE_SIZE, NULL);
    bench_check(ps_wait(model->client));
}

/* Reports psd's CPU time for the checkpoints of one chain. */
static void measure_chain(const PsModel *model, bool changes)
{
    double seconds[CHAIN_LENGTH];
    for (size_t link = 0; link < CHAIN_LENGTH; link++) {
        if (changes)
            update_variables(model);
        double before = bench_cpu_seconds(model->daemon.pid);
        ps_checkpoint(model->client, NULL, NULL);
        bench_check(ps_wait(model->client));
        seconds[link] = bench_cpu_seconds(model->daemon.pid) - before;
    }
    const char *kind = changes ? "all changed" : "nothing changed";
    bench_report_of(kind, "full checkpoint", seconds[0], "s of psd's CPU");
    bench_report_of(kind, "second checkpoint", seconds[1], "s");
    bench_report_of(kind, "eighth checkpoint", seconds[CHAIN_LENGTH - 1], "s");
    bench_median(seconds + 1, CHAIN_LENGTH - 1); /* to sort them */
    bench_report_of(kind, "costliest increment", seconds[CHAIN_LENGTH - 1], "s");
}

static void measure_variables(void)
{
    g_autofree char *directory = bench_make_directory();
    const char *flags[] = {"--data-dir", directory, NULL};
    g_autofree PsVariable **variables = g_new(PsVariable *, bench_size(N_VARIABLES));
    PsModel model = {.n_variables = bench_size(N_VARIABLES), .variables = variables};
    bench_start_psd(&model.daemon, flags);
    model.client = bench_connect(&model.daemon, "async");
    declare_variables(&model);
    measure_chain(&model, true);
    measure_chain(&model, false);
    report_memory("variables", &model.daemon);
    bench_leave(model.client);
    daemon_stop(&model.daemon, SIGKILL);

    bench_start_psd(&model.daemon, flags);
    bench_report("restart", bench_cpu_seconds(model.daemon.pid), "s of psd's CPU");
    report_memory("restarted", &model.daemon);
    daemon_stop(&model.daemon, SIGKILL);
    bench_remove_directory(directory);
}

void suite_memory(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(table_workloads); i++)
        if (bench_wants(table_workloads[i].name))
            measure_tables(table_workloads[i].name, table_workloads[i].n_tables,
                           bench_size(table_workloads[i].n_rows));
    if (bench_wants("variables"))
        measure_variables();
}
