/* Saving and loading 2 GiB of state, dense and as a table, beside what the disk itself does. Each figure is
 * the median of five interleaved rounds. The files go under $TMPDIR. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/wire/placement.h"
#include "psbench/bench.h"

enum {
    N_ROUNDS = 5,
    N_DENSE = 171, /* with Adam's two states, 12 MiB each */
    DENSE_ELEMENTS = 1 << 20,
    N_ROWS = 1 << 24, /* with Adagrad's state, 128 bytes each */
    WIDTH = 16,
    ROWS_A_CALL = 4096,
};

#define PIECE (4 * MIB)

typedef struct {
    bool rows;
    char *directory;
    PsDaemon daemon;
    PsClient *client;
    PsVariable *variables[N_DENSE];
    float *gradient;
    size_t n_calls;
} PsRound;

typedef enum {
    WRITE,
    SAVE,
    READ,
    LOAD,
    STALL,
    INCREMENT,
    N_FIGURES
} PsFigure;

static void check_system(bool ok, const char *what)
{
    if (!ok)
        bench_fail("cannot %s: %s", what, g_strerror(errno));
}

static void start(PsRound *round, const char *full_every)
{
    bench_start_psd(&round->daemon,
                    (const char *[]){"--data-dir", round->directory, "--full-every", full_every, NULL});
}

static void declare(PsRound *round)
{
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = round->rows ? "adagrad" : "adam";
    round->client = bench_connect(&round->daemon, "async");
    if (round->rows)
        bench_check(ps_declare_table(round->client, "table", WIDTH, &spec, &round->variables[0]));
    for (int i = 0; !round->rows && i < N_DENSE; i++) {
        g_autofree char *name = g_strdup_printf("w%d", i);
        bench_check(ps_declare_dense(round->client, name, &(int64_t){DENSE_ELEMENTS}, 1, &spec,
                                     &round->variables[i]));
    }
}

static void crash(PsRound *round)
{
    bench_check(ps_complete(round->client));
    bench_check(ps_close(round->client));
    daemon_stop(&round->daemon, SIGKILL);
}

/* Successive calls go through all variables in turn, or through all rows in a scattered order. */
static void train(PsRound *round)
{
    size_t call = round->n_calls++;
    int64_t ids[ROWS_A_CALL];
    for (size_t i = 0; i < ROWS_A_CALL; i++)
        ids[i] =
            (int64_t)((call * ROWS_A_CALL + i) * (call < N_ROWS / ROWS_A_CALL ? 1 : GOLDEN_GAMMA) % N_ROWS);
    if (round->rows)
        ps_send_rows(round->variables[0], ids, ROWS_A_CALL, round->gradient, NULL);
    else
        ps_send(round->variables[call % N_DENSE], round->gradient, DENSE_ELEMENTS, NULL);
    bench_check(ps_wait(round->client));
}

static double time_checkpoint(PsRound *round)
{
    double began = bench_now();
    ps_checkpoint(round->client, NULL, NULL);
    bench_check(ps_wait(round->client));
    return bench_now() - began;
}

static double longest_call_during_checkpoint(PsRound *round)
{
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    options.detached = true;
    bench_check(ps_checkpoint(round->client, "busy", &options));
    double longest = 0;
    while (ps_future_wait(future, 0) == PS_PENDING) {
        double began = bench_now();
        train(round);
        double took = bench_now() - began;
        longest = MAX(longest, took);
    }
    bench_check(ps_future_wait(future, 0));
    ps_future_free(future);
    return longest;
}

static int open_data(const PsRound *round, int id, size_t *sizep)
{
    g_autofree char *path =
        g_strdup_printf("%s/default/shard-0-of-1/%010d/data.safetensors", round->directory, id);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    check_system(file >= 0, "open a checkpoint");
    *sizep = (size_t)lseek(file, 0, SEEK_END);
    return file;
}

static double time_plain_write(const PsRound *round, size_t size)
{
    g_autofree char *path = g_build_filename(round->directory, "plain", NULL);
    double began = bench_now();
    int file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    for (size_t at = 0; at < size; at += PIECE)
        check_system(write(file, round->gradient, MIN(PIECE, size - at)) > 0, "write");
    check_system(fsync(file) == 0, "fsync");
    double took = bench_now() - began;
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
    return took;
}

static double time_plain_read(int file, size_t size)
{
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    double began = bench_now();
    uint8_t *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check_system(memory != MAP_FAILED, "map memory");
    madvise(memory, size, MADV_HUGEPAGE);
    for (size_t at = 0; at < size; at += PIECE)
        check_system(pread(file, memory + at, MIN(PIECE, size - at), (off_t)at) > 0, "read");
    double took = bench_now() - began;
    munmap(memory, size);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    return took;
}

static void run_round(bool rows, double figures[N_FIGURES][N_ROUNDS], size_t turn)
{
    g_autofree char *directory = bench_make_directory();
    g_autofree float *gradient = bench_floats(DENSE_ELEMENTS, 1);
    PsRound round = {rows, directory, .gradient = gradient};
    start(&round, "1");
    declare(&round);
    while (round.n_calls < (rows ? N_ROWS / ROWS_A_CALL : N_DENSE))
        train(&round);
    figures[SAVE][turn] = time_checkpoint(&round);
    crash(&round);

    size_t size = 0, increment_size = 0;
    int file = open_data(&round, 1, &size);
    figures[READ][turn] = time_plain_read(file, size);
    double began = bench_now();
    start(&round, "2");
    figures[LOAD][turn] = bench_now() - began;
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    close(file);
    figures[WRITE][turn] = time_plain_write(&round, size);

    declare(&round);
    for (size_t n_changed = 0; rows && n_changed < N_ROWS / 100; n_changed += ROWS_A_CALL)
        train(&round);
    time_checkpoint(&round);
    close(open_data(&round, 2, &increment_size));
    figures[INCREMENT][turn] = 100.0 * (double)increment_size / (double)size;
    figures[STALL][turn] = 1000 * longest_call_during_checkpoint(&round);
    crash(&round);
    fprintf(stderr,
            "round %zu, %s: write %.2f s, save %.2f s, read %.2f s, load %.2f s, longest call %.1f ms\n",
            turn + 1, rows ? "table" : "dense", figures[WRITE][turn], figures[SAVE][turn],
            figures[READ][turn], figures[LOAD][turn], figures[STALL][turn]);
    bench_remove_directory(directory);
}

void suite_checkpoints(void)
{
    double figures[2][N_FIGURES][N_ROUNDS];
    for (size_t turn = 0; turn < N_ROUNDS; turn++)
        for (int rows = 0; rows < 2; rows++)
            run_round(rows, figures[rows], turn);

    for (int rows = 0; rows < 2; rows++) {
        const char *kind = rows ? "table" : "dense";
        double medians[N_FIGURES];
        for (size_t figure = 0; figure < N_FIGURES; figure++)
            medians[figure] = bench_median(figures[rows][figure], N_ROUNDS);
        bench_report_of(kind, "plain write", medians[WRITE], "s, with fsync");
        bench_report_of(kind, "save", medians[SAVE] / medians[WRITE], "times that");
        bench_report_of(kind, "plain read", medians[READ], "s, uncached, into fresh memory");
        bench_report_of(kind, "load", medians[LOAD] / medians[READ], "times that");
        bench_report_of(kind, "longest call", medians[STALL], "ms, during a save");
        if (rows) {
            bench_report_of(kind, "load rate", N_ROWS / medians[LOAD] / 1e6, "million rows a second");
            bench_report_of(kind, "increment", medians[INCREMENT],
                            "% of the bytes, after 1% of the rows changed");
        }
    }
}
