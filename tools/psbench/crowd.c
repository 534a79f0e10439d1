/* What one trainer's sync step costs psd in CPU time, as the number of trainers grows. Each size of crowd
 * gets a fresh psd. A few processes share the trainers, and each process makes the calls of all its trainers
 * before it waits for any. A trainer that psd takes for lost fails the suite. */
#include <signal.h>

#include "psbench/load.h"
#include "psbench/team.h"

enum {
    N_VARIABLES = 160,
    VARIABLE_SIZE = 64,
    MAX_PROCESSES = 16,
    REFERENCE_SIZE = 16,    /* the crowd that the larger ones are compared with */
    N_TRAINER_STEPS = 6000, /* that are measured, over all trainers */
};

static const int crowd_sizes[] = {2, REFERENCE_SIZE, 64, 256, 1000};

static const PsWorkload workload = {
    .name = "crowd",
    .step = load_step_sync,
    .n_variables = N_VARIABLES,
    .size = VARIABLE_SIZE,
};

/* It lies in shared memory. */
typedef struct {
    PsDaemon daemon;
    int n_trainers, n_processes;
    size_t n_steps;
    double cpu_seconds; /* psd's, over those steps */
} PsTrial;

static void take_steps(GPtrArray *loads, size_t n_steps)
{
    for (size_t step = 0; step < n_steps; step++) {
        for (size_t i = 0; i < loads->len; i++)
            load_begin_sync_step(loads->pdata[i]);
        for (size_t i = 0; i < loads->len; i++)
            bench_check(ps_wait(((PsLoad *)loads->pdata[i])->client));
    }
}

/* psd's CPU time at a moment when no process has a call outstanding. */
static double meet_and_read_cpu(const PsTrial *trial)
{
    team_meet();
    double seconds = bench_cpu_seconds(trial->daemon.pid);
    team_meet();
    return seconds;
}

static void run_trainers(int process, void *object)
{
    PsTrial *trial = object;
    g_autoptr(GPtrArray) loads = g_ptr_array_new_with_free_func((GDestroyNotify)load_free);
    for (int rank = process; rank < trial->n_trainers; rank += trial->n_processes) {
        PsClient *client = bench_join(trial->daemon.address, NULL, "sync", rank, trial->n_trainers);
        g_ptr_array_add(loads, load_new(client, workload));
    }
    team_meet();
    take_steps(loads, MAX(trial->n_steps / 5, 1)); /* to warm up */

    double before = meet_and_read_cpu(trial);
    take_steps(loads, trial->n_steps);
    double after = meet_and_read_cpu(trial);
    if (process == 0)
        trial->cpu_seconds = after - before;
    for (size_t i = 0; i < loads->len; i++) {
        PsLoad *load = loads->pdata[i];
        load_check_sync(load);
        bench_leave(load->client);
    }
}

/* Microseconds of psd's CPU time for one step of one trainer. */
static double measure(int n_trainers)
{
    PsTrial *trial = shared_new(sizeof *trial);
    *trial = (PsTrial){
        .n_trainers = n_trainers,
        .n_processes = MIN(n_trainers, MAX_PROCESSES),
        .n_steps = bench_size(N_TRAINER_STEPS / (size_t)n_trainers),
    };
    bench_start_psd(&trial->daemon, NULL);
    if (!team_run(trial->n_processes, run_trainers, trial))
        bench_fail("the %d trainers did not finish", n_trainers);
    daemon_stop(&trial->daemon, SIGTERM);
    double microseconds = trial->cpu_seconds * 1e6 / (double)trial->n_steps / n_trainers;
    shared_free(trial, sizeof *trial);
    return microseconds;
}

void suite_crowd(void)
{
    g_setenv("PS_TRANSPORTS", "grpc", false);
    double reference = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(crowd_sizes); i++) {
        g_autofree char *size = g_strdup_printf("%d", crowd_sizes[i]);
        if (!bench_wants(size))
            continue;
        double cost = measure(crowd_sizes[i]);
        bench_report_of(size, "trainers", cost, "us of psd's CPU for one trainer's step");
        if (reference > 0)
            bench_report_of(size, "against 16", cost / reference, "times as much");
        if (crowd_sizes[i] == REFERENCE_SIZE)
            reference = cost;
    }
}
