/* What a checkpoint does to the others on a server that is 90% full. One trainer updates random rows of a
 * table that fills the server, and makes a new row in each step. Meanwhile psctl asks for the status, and
 * another job trains. */
#include <math.h>
#include <signal.h>

#include "psbench/bench.h"

enum {
    BUDGET_MIB = 1024,
    WIDTH = 64,
    CALL_IDS = 4096,
};

typedef struct {
    PsClient *client;
    PsVariable *table;
    float *gradients;
    int64_t n_rows;

    /* During the checkpoint. */
    atomic_bool is_over;
    size_t n_steps, n_failed_steps;
    double longest_step, checkpoint;
} PsFiller;

static PsStatus take_step(PsFiller *filler, const int64_t *ids)
{
    ps_send_rows(filler->table, ids, CALL_IDS, filler->gradients, NULL);
    ps_step(filler->client, NULL);
    return ps_wait(filler->client);
}

static void fill(PsFiller *filler, const PsDaemon *daemon, double mib)
{
    /* No row takes twice its values, so half of the room that is left is safe to fill unseen. */
    for (double room; (room = mib - bench_charged_mib(daemon)) > 0;) {
        size_t half = (size_t)(room * MIB / 2);
        for (size_t taken = 0; taken <= half; taken += sizeof(float) * CALL_IDS * WIDTH) {
            int64_t ids[CALL_IDS];
            for (size_t i = 0; i < CALL_IDS; i++)
                ids[i] = filler->n_rows++;
            bench_check(take_step(filler, ids));
        }
    }
}

static void *train_through_checkpoint(void *object)
{
    PsFiller *filler = object;
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    options.detached = true;
    double began = bench_now();
    bench_check(ps_checkpoint(filler->client, NULL, &options));
    g_autoptr(GRand) dice = g_rand_new_with_seed(1);
    for (; ps_future_wait(future, 0) == PS_PENDING; filler->n_steps++) {
        int64_t ids[CALL_IDS] = {filler->n_rows++};
        for (size_t i = 1; i < CALL_IDS; i++)
            ids[i] = g_rand_int_range(dice, 0, (int32_t)filler->n_rows);
        double step_began = bench_now();
        filler->n_failed_steps += take_step(filler, ids) != PS_OK;
        filler->longest_step = fmax(filler->longest_step, bench_now() - step_began);
    }
    filler->checkpoint = bench_now() - began;
    bench_check(ps_future_wait(future, 0));
    ps_future_free(future);
    filler->is_over = true;
    return NULL;
}

static void report_bystanders(PsFiller *filler, const PsDaemon *daemon)
{
    PsClient *other = bench_join(daemon->address, "other", "sync", 0, 1);
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    PsVariable *variable = NULL;
    bench_check(ps_declare_dense(other, "w", &(int64_t){PING_SIZE}, 1, &spec, &variable));
    float values[PING_SIZE] = {0};

    double longest_status = 0, longest_step = 0;
    GThread *thread = g_thread_new("filler", train_through_checkpoint, filler);
    while (!filler->is_over) {
        double began = bench_now();
        bench_charged_mib(daemon);
        double answered = bench_now();
        ps_send(variable, values, PING_SIZE, NULL);
        ps_step(other, NULL);
        ps_get(variable, values, PING_SIZE, NULL);
        bench_check(ps_wait(other));
        longest_status = fmax(longest_status, answered - began);
        longest_step = fmax(longest_step, bench_now() - answered);
    }
    g_thread_join(thread);
    bench_leave(other);
    bench_report("longest status", 1000 * longest_status, "ms, with the start of psctl");
    bench_report("longest step of another job", 1000 * longest_step, "ms");
}

void suite_full(void)
{
    size_t budget_mib = bench_size(BUDGET_MIB);
    g_autofree char *directory = bench_make_directory(), *memory = g_strdup_printf("%zuM", budget_mib);
    PsDaemon daemon;
    bench_start_psd(&daemon, (const char *[]){"--data-dir", directory, "--memory", memory, NULL});
    g_autofree float *gradients = bench_floats((size_t)CALL_IDS * WIDTH, 1);
    PsFiller filler = {.client = bench_connect(&daemon, "sync"), .gradients = gradients};
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = OPTIMIZER;
    bench_check(ps_declare_table(filler.client, "table", WIDTH, &spec, &filler.table));
    fill(&filler, &daemon, 0.9 * (double)budget_mib);
    bench_report("full", 100 * bench_charged_mib(&daemon) / (double)budget_mib, "% of the budget");

    report_bystanders(&filler, &daemon);
    bench_report("checkpoint", filler.checkpoint, "s");
    bench_report("steps", (double)filler.n_steps, "during the checkpoint");
    bench_report("failed steps", (double)filler.n_failed_steps, "of those");
    bench_report("longest step", 1000 * filler.longest_step, "ms");
    bench_report("peak", bench_status_mib(daemon.pid, "VmHWM:"), "MiB resident");
    bench_leave(filler.client);
    daemon_stop(&daemon, SIGKILL);
    bench_remove_directory(directory);
}
