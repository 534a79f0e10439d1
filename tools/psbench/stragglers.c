/* What each mode makes of slow trainers. Four trainer processes compute for 5 ms a step, and in each step one
 * of them, at random, is 50 ms late. */
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/wire/placement.h"
#include "psbench/bench.h"

enum {
    N_TRAINERS = 4,
    N_STEPS = 100,
    SIZE = 1024,
    COMPUTE_US = 5000,
    LATE_US = 50000
};

static const struct {
    const char *name, *mode;
    int quorum;
} modes[] = {{"sync", "sync", 0}, {"quorum 3", "sync", 3}, {"stale:4", "stale:4", 0}, {"async", "async", 0}};

/* Rank 0 writes the seconds between the two barriers to `pipe`. */
static void train(PsOptions options, int pipe)
{
    PsClient *client = NULL;
    PsVariable *variable = NULL;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    bench_check(ps_connect(&options, &client));
    bench_check(ps_declare_dense(client, "w", &(int64_t){SIZE}, 1, &spec, &variable));
    g_autofree float *gradient = bench_floats(SIZE, 1), *values = bench_floats(SIZE, 0);
    ps_barrier(client, NULL);
    bench_check(ps_wait(client));

    double began = bench_now();
    for (int64_t step = 0; step < N_STEPS; step = ps_steps(client)) {
        bool late = hash_mix((uint64_t)(step + 1) * GOLDEN_GAMMA) % N_TRAINERS == (uint64_t)options.rank;
        g_usleep(COMPUTE_US + (late ? LATE_US : 0));
        ps_send(variable, gradient, SIZE, NULL);
        ps_step(client, NULL);
        ps_get(variable, values, SIZE, NULL);
        bench_check(ps_wait(client));
    }
    ps_barrier(client, NULL);
    bench_check(ps_complete(client));
    double seconds = bench_now() - began;
    if (options.rank == 0 && write(pipe, &seconds, sizeof seconds) != sizeof seconds)
        bench_fail("cannot report the time");
    bench_check(ps_close(client));
}

void suite_stragglers(void)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(modes); i++) {
        PsOptions options = PS_OPTIONS_INIT;
        options.servers = daemon.address;
        options.job = modes[i].name;
        options.mode = modes[i].mode;
        options.quorum = modes[i].quorum;
        options.trainers = N_TRAINERS;
        int ends[2];
        pid_t trainers[N_TRAINERS];
        if (pipe(ends) != 0)
            bench_fail("cannot make a pipe");
        for (options.rank = 0; options.rank < N_TRAINERS; options.rank++) {
            if ((trainers[options.rank] = fork()) == 0) {
                train(options, ends[1]);
                _exit(0);
            }
        }
        close(ends[1]);
        double seconds = 0;
        bool ok = read(ends[0], &seconds, sizeof seconds) == sizeof seconds;
        close(ends[0]);
        for (int rank = 0, status = 0; rank < N_TRAINERS; rank++)
            ok &= waitpid(trainers[rank], &status, 0) > 0 && status == 0;
        if (!ok)
            bench_fail("a trainer failed");
        bench_report(modes[i].name, N_STEPS / seconds, "steps a second");
    }
    daemon_stop(&daemon, SIGTERM);
}
