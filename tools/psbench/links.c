/* What fills a fast link: the time of `dense` on each transport, and the CPU time that a gigabyte costs at
 * each end. The transports take turns. */
#include <signal.h>
#include <unistd.h>

#include "psbench/load.h"

enum {
    N_ROUNDS = 7,
    N_STEPS = 4 /* in a turn */
};

typedef struct {
    const char *name, *transport;
    bool has_tls, in_buffers;
} PsWay;

static const PsWay ways[] = {
    {"grpc", "grpc"},         {"tcp", "tcp"}, {"grpc-tls", "grpc", true},
    {"tcp-tls", "tcp", true}, {"shm", "shm"}, {"buffers", "shm", false, true},
};

typedef struct {
    const PsWay *way;
    PsDaemon daemon;
    PsLoad *load;
    double times[N_ROUNDS];                              /* seconds a step */
    double trainer_costs[N_ROUNDS], psd_costs[N_ROUNDS]; /* CPU seconds a gigabyte */
} PsTrial;

/* One file with a key, and a certificate for loopback that it has signed. */
static char *make_certificate(const char *directory)
{
    char *path = g_build_filename(directory, "server.pem", NULL);
    g_autofree char *quoted = g_shell_quote(path), *complaints = NULL;
    g_autofree char *command = g_strdup_printf("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=psbench "
                                               "-addext subjectAltName=IP:127.0.0.1 -keyout %s -out %s",
                                               quoted, quoted);
    g_autoptr(GError) failure = NULL;
    int status = 0;
    if (!g_spawn_command_line_sync(command, NULL, &complaints, &status, &failure) || status)
        bench_fail("cannot make a certificate: %s", failure ? failure->message : complaints);
    return path;
}

static void begin_trial(PsTrial *trial, const char *certificate)
{
    const char *tls[] = {"--tls-cert", certificate, "--tls-key", certificate, NULL};
    bench_start_psd(&trial->daemon, trial->way->has_tls ? tls : NULL);
    PsOptions options = PS_OPTIONS_INIT;
    options.servers = trial->daemon.address;
    options.mode = "async";
    options.transports = trial->way->transport;
    options.tls_ca = trial->way->has_tls ? certificate : NULL;
    PsClient *client = NULL;
    bench_check(ps_connect(&options, &client));
    PsWorkload workload = workloads[DENSE];
    workload.size = bench_size(workload.size);
    workload.in_buffers = trial->way->in_buffers;
    trial->load = load_new(client, workload);
    for (int step = 0; step < N_STEPS; step++) /* to warm up */
        workload.step(trial->load);
}

static void take_turn(PsTrial *trial, size_t round)
{
    const PsWorkload *workload = &trial->load->workload;
    double gigabytes = N_STEPS * 2.0 * (double)workload->size * sizeof(float) / 1e9;
    double own = bench_cpu_seconds(getpid()), psd = bench_cpu_seconds(trial->daemon.pid), began = bench_now();
    for (int step = 0; step < N_STEPS; step++)
        workload->step(trial->load);
    trial->times[round] = (bench_now() - began) / N_STEPS;
    trial->trainer_costs[round] = (bench_cpu_seconds(getpid()) - own) / gigabytes;
    trial->psd_costs[round] = (bench_cpu_seconds(trial->daemon.pid) - psd) / gigabytes;
}

static void report_speedup(const PsTrial *trial, const PsTrial *base)
{
    double speedups[N_ROUNDS];
    for (size_t round = 0; round < N_ROUNDS; round++)
        speedups[round] = base->times[round] / trial->times[round];
    bench_report_of(trial->way->name, "speedup", bench_median(speedups, N_ROUNDS), "times gRPC's speed");
}

static void end_trial(PsTrial *trial)
{
    const char *name = trial->way->name;
    bench_report(name, bench_median(trial->times, N_ROUNDS) * 1e6, "us a step");
    bench_report_of(name, "trainer", bench_median(trial->trainer_costs, N_ROUNDS), "CPU seconds a gigabyte");
    bench_report_of(name, "psd", bench_median(trial->psd_costs, N_ROUNDS), "CPU seconds a gigabyte");
    load_check(trial->load, &trial->load->n_steps);
    bench_leave(trial->load->client);
    load_free(trial->load);
    daemon_stop(&trial->daemon, SIGTERM);
}

void suite_links(void)
{
    g_autofree char *directory = bench_make_directory(), *certificate = make_certificate(directory);
    PsTrial trials[G_N_ELEMENTS(ways)], *end = trials;
    for (const PsWay *way = ways; way < ways + G_N_ELEMENTS(ways); way++) {
        if (bench_wants(way->name)) {
            *end = (PsTrial){way};
            begin_trial(end++, certificate);
        }
    }
    bench_remove_directory(directory);
    for (size_t round = 0; round < N_ROUNDS; round++)
        for (PsTrial *trial = trials; trial < end; trial++)
            take_turn(trial, round);
    for (const PsTrial *base = trials; base < end; base++)
        for (const PsTrial *trial = base + 1; trial < end; trial++)
            if (g_str_equal(base->way->transport, "grpc") && trial->way->has_tls == base->way->has_tls)
                report_speedup(trial, base);
    for (PsTrial *trial = trials; trial < end; trial++)
        end_trial(trial);
}
