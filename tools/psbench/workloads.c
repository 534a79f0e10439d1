/* The four workloads with default settings, on a psd of our own or on the user's. Each checks the values that
 * come back. */
#include <signal.h>
#include <unistd.h>

#include "psbench/load.h"
#include "psbench/team.h"

typedef struct {
    const char *servers, *job;
    int n_trainers;
    PsSamples *samples; /* shared; by workload, then by rank */
} PsTrial;

static void train(int rank, void *object)
{
    const PsTrial *trial = object;
    PsClient *client = bench_join(trial->servers, trial->job, "async", rank, trial->n_trainers);
    g_autofree size_t *n_steps = g_new(size_t, trial->n_trainers);
    for (size_t i = 0; i < N_WORKLOADS; i++) {
        if (!bench_wants(workloads[i].name))
            continue;
        PsSamples *samples = trial->samples + i * trial->n_trainers;
        g_autoptr(PsLoad) load = load_new(client, workloads[i]);
        team_meet();
        bench_time(load_task(load), &samples[rank]);
        team_meet();
        for (int other = 0; other < trial->n_trainers; other++)
            n_steps[other] = samples[other].count;
        load_check(load, n_steps);
    }
    bench_leave(client);
}

/* The library has no call for it. */
static void drop_job(const PsTrial *trial)
{
    g_autofree char *self = g_file_read_link("/proc/self/exe", NULL);
    g_autofree char *directory = g_path_get_dirname(self ?: ".");
    g_autofree char *psctl = g_build_filename(directory, "psctl", NULL);
    const char *argv[] = {psctl, "--servers", trial->servers, "--job", trial->job, "drop", "--all", NULL};
    int status = 0;
    if (!g_spawn_sync(NULL, (char **)argv, NULL, G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, NULL, &status,
                      NULL) ||
        status != 0)
        bench_fail("the job may be left; remove it with: psctl --servers %s --job %s drop --all",
                   trial->servers, trial->job);
}

void suite_workloads(void)
{
    PsDaemon daemon = {0};
    if (!bench_flags.servers)
        bench_start_psd(&daemon, NULL);
    g_autofree char *job = g_strdup_printf("psbench-%" PRId64 "-%d", g_get_real_time(), getpid());
    size_t size = sizeof(PsSamples) * N_WORKLOADS * bench_flags.n_trainers;
    PsTrial trial = {bench_flags.servers ?: daemon.address, job, bench_flags.n_trainers, shared_new(size)};
    bool ok = team_run(trial.n_trainers, train, &trial);
    if (bench_flags.servers)
        drop_job(&trial);
    if (!ok)
        bench_fail("the trainers did not finish");
    daemon_stop(&daemon, SIGTERM);
    for (size_t i = 0; i < N_WORKLOADS; i++)
        if (bench_wants(workloads[i].name))
            bench_report_steps(workloads[i].name, trial.samples + i * trial.n_trainers, trial.n_trainers);
    shared_free(trial.samples, size);
}
