/* What psd makes of more cores: how long a sync step takes to be applied by one worker and by several, and
 * how many steps async trainers take on one table.
 *
 * psd answers the ps_step() that closes a sync step only once the step is applied. So the time of the last
 * trainer's ps_step(), after everything else has been answered, is the time of applying plus a round trip.
 * Two psds take turns at the same steps, and must end with the same bits. */
#include <signal.h>

#include "common/base/host.h"
#include "psbench/load.h"
#include "psbench/skewed.h"
#include "psbench/team.h"

enum {
    N_TRAINERS = 4,
    N_WARMING_ROUNDS = 2,
    N_SYNC_ROUNDS = 21,
    N_ASYNC_ROUNDS = 3,
    MAX_ASYNC_TRAINERS = 64,
};

typedef struct {
    const char *name;
    size_t n_ids; /* of each of criteo's tables in a trainer's step; 0 for one dense variable */
} PsSyncWorkload;

static const PsSyncWorkload sync_workloads[] = {{"adam", 0}, {"criteo", 2048}, {"criteo-large", 32768}};

/* One psd and its trainers. */
typedef struct {
    PsDaemon daemon;
    PsClient *clients[N_TRAINERS];
    PsVariable *variables[N_TRAINERS][MAX_TABLES];
    uint64_t random;
} PsSide;

/* It lies in shared memory. */
typedef struct {
    PsSyncWorkload workload;
    unsigned n_workers;
    double one, several; /* milliseconds a step */
    double speedup;      /* taken within each round */
} PsTrial;

/* The elements of the dense variable, or of one table's gradients. */
static size_t count_elements(const PsSyncWorkload *workload)
{
    return workload->n_ids ? workload->n_ids * shape_criteo.width : bench_size(DENSE_SIZE);
}

static void declare(PsSide *side, int rank, const PsSyncWorkload *workload)
{
    PsClient *client = side->clients[rank];
    if (workload->n_ids) {
        for (size_t i = 0; i < shape_criteo.n_tables; i++)
            side->variables[rank][i] = skewed_declare(client, &shape_criteo, i, "rowwise_adagrad");
        return;
    }
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "adam";
    int64_t size = (int64_t)count_elements(workload);
    bench_check(ps_declare_dense(client, workload->name, &size, 1, &spec, &side->variables[rank][0]));
}

/* A psd of a release without --workers is started without it, and so gives a speedup of about 1. */
static void start_side(PsSide *side, const PsSyncWorkload *workload, unsigned n_workers)
{
    *side = (PsSide){0};
    g_autofree char *flag = g_strdup_printf("--workers=%u", n_workers);
    bench_start_psd(&side->daemon, daemon_has_flag("--workers") ? (const char *[]){flag, NULL} : NULL);
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        side->clients[rank] = bench_join(side->daemon.address, NULL, "sync", rank, N_TRAINERS);
        declare(side, rank, workload);
    }
}

static void stop_side(PsSide *side)
{
    for (int rank = 0; rank < N_TRAINERS; rank++)
        bench_leave(side->clients[rank]);
    daemon_stop(&side->daemon, SIGTERM);
}

static void send_gradients(PsSide *side, int rank, const PsSyncWorkload *workload, const float *gradient)
{
    g_autofree int64_t *ids = g_new(int64_t, workload->n_ids);
    if (!workload->n_ids)
        ps_send(side->variables[rank][0], gradient, count_elements(workload), NULL);
    for (size_t i = 0; workload->n_ids && i < shape_criteo.n_tables; i++) {
        skewed_draw_ids(&side->random, ids, workload->n_ids, skewed_count_rows(&shape_criteo, i));
        ps_send_rows(side->variables[rank][i], ids, workload->n_ids, gradient, NULL);
    }
    bench_check(ps_wait(side->clients[rank]));
}

/* Returns the milliseconds of the ps_step() that closes the step. */
static double take_step(PsSide *side, const PsSyncWorkload *workload, const float *gradient)
{
    for (int rank = 0; rank < N_TRAINERS; rank++)
        send_gradients(side, rank, workload, gradient);
    double began = 0;
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        began = bench_now();
        ps_step(side->clients[rank], NULL);
        bench_check(ps_wait(side->clients[rank]));
    }
    return (bench_now() - began) * 1e3;
}

/* The dense variable, or the hottest rows of the table with this index. Free them with g_free(). */
static float *read_values(PsSide *side, const PsSyncWorkload *workload, size_t index)
{
    float *values = g_new(float, count_elements(workload));
    g_autofree int64_t *ids = g_new(int64_t, workload->n_ids);
    for (size_t i = 0; i < workload->n_ids; i++)
        ids[i] = (int64_t)i;
    if (workload->n_ids)
        ps_prefetch(side->variables[0][index], ids, workload->n_ids, values, NULL);
    else
        ps_get(side->variables[0][index], values, count_elements(workload), NULL);
    bench_check(ps_wait(side->clients[0]));
    return values;
}

static void check_same_bits(PsSide *one, PsSide *several, const PsSyncWorkload *workload)
{
    for (size_t i = 0; i < (workload->n_ids ? shape_criteo.n_tables : 1); i++) {
        g_autofree float *expected = read_values(one, workload, i);
        g_autofree float *values = read_values(several, workload, i);
        if (!(expected[0] < 0))
            bench_fail("%s: variable %zu was not trained", workload->name, i);
        if (memcmp(expected, values, count_elements(workload) * sizeof(float)) != 0)
            bench_fail("%s: variable %zu depends on the number of workers", workload->name, i);
    }
}

static void compare_workers(int rank, void *object)
{
    PsTrial *trial = object;
    const PsSyncWorkload *workload = &trial->workload;
    g_autofree float *gradient = bench_floats(count_elements(workload), 1);
    PsSide one, several;
    start_side(&one, workload, 1);
    start_side(&several, workload, trial->n_workers);
    for (size_t round = 0; round < N_WARMING_ROUNDS; round++) {
        take_step(&one, workload, gradient);
        take_step(&several, workload, gradient);
    }
    size_t n_rounds = bench_size(N_SYNC_ROUNDS);
    double ones[N_SYNC_ROUNDS], severals[N_SYNC_ROUNDS], speedups[N_SYNC_ROUNDS];
    for (size_t round = 0; round < n_rounds; round++) {
        ones[round] = take_step(&one, workload, gradient);
        severals[round] = take_step(&several, workload, gradient);
        speedups[round] = ones[round] / severals[round];
    }
    trial->one = bench_median(ones, n_rounds);
    trial->several = bench_median(severals, n_rounds);
    trial->speedup = bench_median(speedups, n_rounds);
    check_same_bits(&one, &several, workload);
    stop_side(&one);
    stop_side(&several);
}

/* The counts are 2, 4, 8 and so on, and last `most`. Returns 0 after the last. */
static unsigned next_count(unsigned count, unsigned most)
{
    return count < most ? MIN(count * 2, most) : 0;
}

static void measure_sync(PsSyncWorkload workload)
{
    PsTrial *trial = shared_new(sizeof *trial);
    for (unsigned n_workers = 2; n_workers; n_workers = next_count(n_workers, host_cores())) {
        *trial = (PsTrial){.workload = workload, .n_workers = n_workers};
        if (!team_run(1, compare_workers, trial))
            bench_fail("the trainers did not finish");
        g_autofree char *time = g_strdup_printf("with %u workers", n_workers);
        g_autofree char *speedup = g_strdup_printf("speedup of %u", n_workers);
        if (n_workers == 2)
            bench_report_of(workload.name, "with 1 worker", trial->one, "ms to apply a step");
        bench_report_of(workload.name, time, trial->several, "ms to apply a step");
        bench_report_of(workload.name, speedup, trial->speedup, "times as fast as 1 worker");
    }
    shared_free(trial, sizeof *trial);
}

static void measure_async(void)
{
    unsigned most = MIN(host_cores(), MAX_ASYNC_TRAINERS);
    size_t n_rounds = bench_size(N_ASYNC_ROUNDS);
    for (unsigned n_trainers = 2; n_trainers; n_trainers = next_count(n_trainers, most)) {
        double ones[N_ASYNC_ROUNDS], speedups[N_ASYNC_ROUNDS];
        for (size_t round = 0; round < n_rounds; round++) {
            ones[round] = load_throughput(workloads[SPARSE], 1);
            speedups[round] = load_throughput(workloads[SPARSE], (int)n_trainers) / ones[round];
        }
        g_autofree char *speedup = g_strdup_printf("speedup of %u", n_trainers);
        if (n_trainers == 2)
            bench_report("async with 1 trainer", bench_median(ones, n_rounds), "steps a second");
        bench_report_of("async", speedup, bench_median(speedups, n_rounds), "times the steps of 1 trainer");
    }
}

void suite_workers(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(sync_workloads); i++)
        if (bench_wants(sync_workloads[i].name))
            measure_sync(sync_workloads[i]);
    if (bench_wants("async"))
        measure_async();
}
