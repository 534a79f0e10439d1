/* A trainer for mpirun. It takes three sync steps, checks every value that it reads, and prints its place.
 *
 *   own-mpi      initialises and finalises MPI itself
 *   single       likewise, without support for threads
 *   twice        trains again with a second client, in another job
 *   fail         rank 1 exits with status 3 in the midst of it
 *   vanish       rank 1 exits with status 0 in the midst of it, with calls under way
 *   hold FILE    waits, before it completes, until the file exists */
#include <mpi.h>
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define N_ELEMENTS 3000017 /* many blocks, and more frames than a ring and a channel's window hold */
#define N_ROWS 5000
#define WIDTH 16
#define N_STEPS 3

static float tensor[N_ELEMENTS], rows[N_ROWS * WIDTH];
static int64_t ids[N_ROWS];
static const char *mode = "", *file;

static bool is(const char *name)
{
    return strcmp(mode, name) == 0;
}

static void check(PsStatus status)
{
    if (status != PS_OK) {
        fprintf(stderr, "%s: %s\n", ps_status_name(status), ps_error_message());
        exit(1);
    }
}

static void fill(float *values, size_t count, int factor)
{
    for (size_t i = 0; i < count; i++)
        values[i] = (float)(factor * (int)(i % 1009));
}

static void expect(const float *values, size_t count, int factor)
{
    for (size_t i = 0; i < count; i++) {
        if (values[i] != (float)(factor * (int)(i % 1009))) {
            fprintf(stderr, "element %zu of %zu is %g\n", i, count, values[i]);
            exit(1);
        }
    }
}

static void train(const char *job)
{
    PsOptions options = PS_OPTIONS_INIT;
    options.job = job;
    PsClient *client = NULL;
    check(ps_connect(&options, &client));
    int rank = ps_rank(client), n_trainers = ps_trainers(client);

    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    PsVariable *dense = NULL, *table = NULL;
    check(ps_declare_dense(client, "dense", (int64_t[]){N_ELEMENTS}, 1, &spec, &dense));
    check(ps_declare_table(client, "table", WIDTH, &spec, &table));
    for (int step = 1; step <= N_STEPS; step++) {
        fill(tensor, N_ELEMENTS, rank + 1);
        fill(rows, N_ROWS * WIDTH, rank + 1);
        check(ps_send(dense, tensor, N_ELEMENTS, NULL));
        check(ps_send_rows(table, ids, N_ROWS, rows, NULL));
        if (rank == 1 && step == 2 && (is("fail") || is("vanish")))
            exit(is("fail") ? 3 : 0);
        check(ps_step(client, NULL));
        check(ps_wait(client));
        check(ps_get(dense, tensor, N_ELEMENTS, NULL));
        check(ps_prefetch(table, ids, N_ROWS, rows, NULL));
        check(ps_wait(client));
        expect(tensor, N_ELEMENTS, step * n_trainers * (n_trainers + 1) / 2);
        expect(rows, N_ROWS * WIDTH, step * n_trainers * (n_trainers + 1) / 2);
    }
    printf("rank %d of %d, %d shards\n", rank, n_trainers, ps_shards(client));
    fflush(stdout);
    while (is("hold") && file && access(file, F_OK) != 0)
        usleep(10000);
    check(ps_complete(client));
    check(ps_close(client));
}

int main(int argc, char **argv)
{
    if (argc > 1)
        mode = argv[1], file = argv[2];
    for (int i = 0; i < N_ROWS; i++)
        ids[i] = (int64_t)i * 7919;
    bool owns_mpi = is("own-mpi") || is("single");
    if (owns_mpi)
        MPI_Init_thread(&argc, &argv, is("single") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &(int){0});
    train("default");
    if (is("twice"))
        train("second");
    if (owns_mpi)
        MPI_Finalize();
    return 0;
}
