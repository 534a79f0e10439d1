/* What idle trainers cost psd: after one small call each, and after one large transfer each, all at once. */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "psbench/team.h"

enum {
    N_PROCESSES = 10,
    N_EACH = 100,
    N_CLIENTS = N_PROCESSES * N_EACH,
    LARGE_SIZE = 256 << 10
};

#define SETTLING (2 * SECOND)
#define WATCHING (7500 * MILLISECOND) /* two renewals of every lease */

typedef struct {
    double own;           /* psd's resident MiB, without shared memory */
    atomic_size_t shared; /* bytes, over all clients */
    double cpu;           /* psd's share of one core */
} PsCost;

/* It lies in shared memory. */
typedef struct {
    PsDaemon daemon;
    PsCost small, large;
} PsTrial;

/* The pages that exist in this process's memfds. psd's resident size lacks those that it has not mapped. */
static size_t shared_bytes(void)
{
    g_autofree char *maps = NULL;
    if (!g_file_get_contents("/proc/self/maps", &maps, NULL, NULL))
        bench_fail("cannot read /proc/self/maps");
    g_auto(GStrv) lines = g_strsplit(maps, "\n", -1);
    size_t page = (size_t)getpagesize(), total = 0;
    for (char **line = lines; *line; line++) {
        if (!strstr(*line, "/memfd:"))
            continue;
        char *dash = NULL;
        uintptr_t start = strtoul(*line, &dash, 16), size = strtoul(dash + 1, NULL, 16) - start;
        g_autofree unsigned char *resident = g_malloc(size / page);
        if (mincore((void *)start, size, resident) != 0)
            bench_fail("cannot count the shared pages");
        for (size_t i = 0; i < size / page; i++)
            total += (resident[i] & 1) * page;
    }
    return total;
}

static void watch(int process, GPid psd, PsCost *cost)
{
    team_meet();
    if (process == 0) {
        g_usleep(SETTLING);
        double began = bench_now(), used = bench_cpu_seconds(psd);
        g_usleep(WATCHING);
        cost->cpu = (bench_cpu_seconds(psd) - used) / (bench_now() - began);
        cost->own = bench_own_mib(psd);
    }
    team_meet();
    cost->shared += shared_bytes();
    team_meet();
}

static PsVariable *declare(PsClient *client, const char *name, int64_t size)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    PsVariable *variable = NULL;
    bench_check(ps_declare_dense(client, name, &size, 1, &spec, &variable));
    return variable;
}

static void hold_clients(int process, void *object)
{
    PsTrial *trial = object;
    PsClient *clients[N_EACH];
    PsVariable *large[N_EACH];
    g_autofree float *gradient = bench_floats(LARGE_SIZE, 1);
    for (int i = 0; i < N_EACH; i++) {
        clients[i] = bench_join(trial->daemon.address, NULL, "async", process * N_EACH + i, N_CLIENTS);
        large[i] = declare(clients[i], "large", LARGE_SIZE);
        ps_send(declare(clients[i], "small", PING_SIZE), gradient, PING_SIZE, NULL);
        bench_check(ps_wait(clients[i]));
    }
    watch(process, trial->daemon.pid, &trial->small);

    g_autofree float *values = bench_floats((size_t)N_EACH * LARGE_SIZE, 0);
    for (size_t i = 0; i < N_EACH; i++) {
        ps_send(large[i], gradient, LARGE_SIZE, NULL);
        ps_get(large[i], values + i * LARGE_SIZE, LARGE_SIZE, NULL);
    }
    for (int i = 0; i < N_EACH; i++)
        bench_check(ps_wait(clients[i]));
    watch(process, trial->daemon.pid, &trial->large);
    for (int i = 0; i < N_EACH; i++)
        bench_leave(clients[i]);
}

static void report(const char *kind, const PsCost *cost, double before)
{
    double shared = (double)cost->shared / MIB;
    bench_report_of(kind, "memory", cost->own - before + shared, "MiB more, for 1,000 idle clients");
    bench_report_of(kind, "shared", shared, "MiB of that");
    bench_report_of(kind, "cpu", cost->cpu * 100, "% of a core");
}

void suite_idle(void)
{
    PsTrial *trial = shared_new(sizeof *trial);
    bench_start_psd(&trial->daemon, NULL);
    double before = bench_own_mib(trial->daemon.pid);
    if (!team_run(N_PROCESSES, hold_clients, trial))
        bench_fail("the clients did not finish");
    report("small call", &trial->small, before);
    report("large transfer", &trial->large, before);
    bench_report("peak", bench_status_mib(trial->daemon.pid, "VmHWM:"), "MiB resident in psd");
    daemon_stop(&trial->daemon, SIGTERM);
    shared_free(trial, sizeof *trial);
}
