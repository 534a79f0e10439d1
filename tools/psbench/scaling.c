/* Whether cost grows with the work and no faster: ten times each workload, and a crowd of trainers. Every
 * figure comes from a fresh psd. */
#include <signal.h>

#include "psbench/load.h"
#include "psbench/team.h"

enum {
    FACTOR = 10,
    FEW = 2,
    CROWD = 64,
    CACHED_SIZE = 256 << 10, /* of a variable whose values a few trainers keep in cache */
    N_ROUNDS = 5
};

#define WARMING_SECONDS 0.4
#define WINDOW_SECONDS 1.2

/* It lies in shared memory. */
typedef struct {
    const char *server;
    PsWorkload workload;
    PsComparison comparison;
    int n_trainers;
    size_t n_steps[CROWD];
    double in_window[CROWD]; /* steps, and parts of steps */
} PsTrial;

static void run_trial(PsTrial *trial, int n_trainers, void (*train)(int rank, void *trial))
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    trial->server = daemon.address;
    trial->n_trainers = n_trainers;
    if (!team_run(n_trainers, train, trial))
        bench_fail("the trainers did not finish");
    daemon_stop(&daemon, SIGTERM);
}

static void compare_sizes(int rank, void *object)
{
    PsTrial *trial = object;
    PsWorkload larger = trial->workload;
    larger.name = "larger";
    larger.n_rows *= FACTOR;
    *(larger.n_variables > 1 ? &larger.n_variables : &larger.size) *= FACTOR;
    PsClient *client = bench_join(trial->server, NULL, "async", rank, 1);
    g_autoptr(PsLoad) normal = load_new(client, trial->workload);
    g_autoptr(PsLoad) large = load_new(client, larger);
    trial->comparison = bench_compare(load_task(normal), load_task(large));
    load_check(normal, &normal->n_steps);
    load_check(large, &large->n_steps);
    bench_leave(client);
}

static void scale_size(PsTrial *trial, PsWorkload workload, double n_units, const char *unit)
{
    if (!bench_wants(workload.name))
        return;
    trial->workload = workload;
    run_trial(trial, 1, compare_sizes);
    bench_report(workload.name, trial->comparison.base * 1e3 / n_units, unit);
    bench_report_of(workload.name, "at 10 times the size", trial->comparison.ratio / FACTOR, "times that");
}

/* All trainers count their steps in one window of time. In a crowd steps are long, so one that crosses the
 * window's edge counts in part. */
static void take_steps(int rank, void *object)
{
    PsTrial *trial = object;
    PsClient *client = bench_join(trial->server, NULL, "async", rank, trial->n_trainers);
    g_autoptr(PsLoad) load = load_new(client, trial->workload);
    team_meet();                /* rank 0 has filled the table */
    trial->workload.step(load); /* in a crowd, one step may outlast the warming */
    double opens = team_meet() + WARMING_SECONDS, closes = opens + WINDOW_SECONDS, in_window = 0;
    for (double last = bench_now(); last < closes;) {
        trial->workload.step(load);
        double now = bench_now();
        if (now > opens)
            in_window += (MIN(now, closes) - MAX(last, opens)) / (now - last);
        last = now;
    }
    trial->n_steps[rank] = load->n_steps;
    trial->in_window[rank] = in_window;
    team_meet();
    if (rank == 0)
        load_check(load, trial->n_steps);
    bench_leave(client);
}

double load_throughput(PsWorkload workload, int n_trainers)
{
    PsTrial *trial = shared_new(sizeof *trial);
    trial->workload = workload;
    run_trial(trial, n_trainers, take_steps);
    double n_steps = 0;
    for (int rank = 0; rank < n_trainers; rank++)
        n_steps += trial->in_window[rank];
    shared_free(trial, sizeof *trial);
    return n_steps / WINDOW_SECONDS;
}

static void scale_trainers(PsWorkload workload)
{
    if (!bench_wants(workload.name))
        return;
    double few[N_ROUNDS], shares[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++) {
        few[round] = load_throughput(workload, FEW);
        shares[round] = load_throughput(workload, CROWD) / few[round];
    }
    bench_report_of(workload.name, "with 2 trainers", bench_median(few, N_ROUNDS), "steps a second in all");
    bench_report_of(workload.name, "with 64 trainers", bench_median(shares, N_ROUNDS), "times that");
}

void suite_scaling(void)
{
    PsTrial *trial = shared_new(sizeof *trial);
    scale_size(trial, workloads[MANY], MANY_COUNT, "ns a variable");
    scale_size(trial, workloads[DENSE], DENSE_SIZE * sizeof(float), "ns a byte");
    scale_size(trial, workloads[SPARSE], SPARSE_IDS, "ns an id");

    for (size_t i = 0; i < N_WORKLOADS; i++)
        scale_trainers(workloads[i]);
    PsWorkload cached = workloads[DENSE];
    cached.name = "cached";
    cached.size = CACHED_SIZE;
    scale_trainers(cached);
    shared_free(trial, sizeof *trial);
}
