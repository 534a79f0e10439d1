/* busy_clients FIRST_RANK COUNT LENGTH: COUNT trainers in one process, set up by its environment. It
 * prints how many of them are on shared memory. For each number on its standard input, all of them at once
 * add 1 to every element of the vector `w`, take a step and get `w`, so many times. It then prints "done".
 * For a 0 it prints the value that all elements of `w` have. It prints a failure, and exits. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_COUNT 1000

static struct {
    PsClient *client;
    PsVariable *w;
    float *values;
} trainers[MAX_COUNT];
static size_t n_trainers, length;
static float *ones;

static void check(PsStatus status)
{
    if (status != PS_OK) {
        printf("%s: %s\n", ps_status_name(status), ps_error_message());
        exit(1);
    }
}

static float *floats_new(float value)
{
    float *values = malloc(length * sizeof *values);
    if (!values)
        abort();
    for (size_t i = 0; i < length; i++)
        values[i] = value;
    return values;
}

/* Returns whether the trainer is on shared memory. */
static bool connect_trainer(size_t index, int rank)
{
    PsOptions options = PS_OPTIONS_INIT;
    options.mode = "stale:0"; /* the last step of a round releases all gets at once */
    options.rank = rank;
    check(ps_connect(&options, &trainers[index].client));
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    check(ps_declare_dense(trainers[index].client, "w", &(int64_t){(int64_t)length}, 1, &spec,
                           &trainers[index].w));
    trainers[index].values = floats_new(0);
    PsShardStats stats = PS_SHARD_STATS_INIT;
    check(ps_shard_stats(trainers[index].client, 0, &stats));
    return strcmp(stats.transport, "shm") == 0;
}

static void check_values(const float *values, float least, float most)
{
    for (size_t i = 0; i < length; i++) {
        if (!(values[i] >= least && values[i] <= most)) {
            printf("element %zu is %g, and not %g to %g\n", i, values[i], least, most);
            exit(1);
        }
    }
}

static void add_and_get(void)
{
    static float n_rounds; /* a get sees all additions of these rounds, and may see some of the next */
    n_rounds++;
    for (size_t i = 0; i < n_trainers; i++) {
        check(ps_send(trainers[i].w, ones, length, NULL));
        check(ps_step(trainers[i].client, NULL));
        check(ps_get(trainers[i].w, trainers[i].values, length, NULL));
    }
    for (size_t i = 0; i < n_trainers; i++) {
        check(ps_wait(trainers[i].client));
        float n_all = (float)ps_trainers(trainers[i].client);
        check_values(trainers[i].values, n_rounds * n_all, (n_rounds + 1) * n_all);
    }
}

static void print_value(void)
{
    float *values = trainers[0].values;
    check(ps_get(trainers[0].w, values, length, NULL));
    check(ps_wait(trainers[0].client));
    check_values(values, values[0], values[0]);
    printf("%.0f\n", values[0]);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc != 4)
        return 2;
    int first_rank = (int)strtol(argv[1], NULL, 10), n_on_shm = 0;
    n_trainers = strtoul(argv[2], NULL, 10);
    length = strtoul(argv[3], NULL, 10);
    if (!n_trainers || n_trainers > MAX_COUNT || !length)
        return 2;
    ones = floats_new(1);
    for (size_t i = 0; i < n_trainers; i++)
        n_on_shm += connect_trainer(i, first_rank + (int)i);
    printf("%d\n", n_on_shm);

    for (char line[32]; fgets(line, sizeof line, stdin);) {
        long n_rounds = strtol(line, NULL, 10);
        for (long i = 0; i < n_rounds; i++)
            add_and_get();
        if (n_rounds)
            puts("done");
        else
            print_value();
    }
    for (size_t i = 0; i < n_trainers; i++) {
        check(ps_complete(trainers[i].client));
        check(ps_close(trainers[i].client));
        free(trainers[i].values);
    }
    free(ones);
    return 0;
}
