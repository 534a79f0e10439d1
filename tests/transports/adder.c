/* adder LENGTH: a sync trainer that is set up by its environment. It prints the transport to each shard, and
 * again for each line "transports". For each number on its standard input it takes so many steps, checks
 * every value, and prints "done". In each step it adds its rank plus 1, times the position modulo 1009, to
 * the vector `w`. It prints a failure, and exits. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(PsStatus status)
{
    if (status != PS_OK) {
        printf("%s: %s\n", ps_status_name(status), ps_error_message());
        exit(1);
    }
}

static void print_transports(PsClient *client)
{
    for (int shard = 0; shard < ps_shards(client); shard++) {
        PsShardStats stats = PS_SHARD_STATS_INIT;
        check(ps_shard_stats(client, shard, &stats));
        printf("%s%c", stats.transport, shard + 1 < ps_shards(client) ? ' ' : '\n');
    }
}

static void take_step(PsClient *client, PsVariable *w, float *values, size_t length)
{
    for (size_t i = 0; i < length; i++)
        values[i] = (float)((ps_rank(client) + 1) * (int)(i % 1009));
    check(ps_send(w, values, length, NULL));
    check(ps_step(client, NULL));
    check(ps_wait(client));
    check(ps_get(w, values, length, NULL));
    check(ps_wait(client));
    int64_t factor = ps_steps(client) * ps_trainers(client) * (ps_trainers(client) + 1) / 2;
    for (size_t i = 0; i < length; i++) {
        if (values[i] != (float)(factor * (int64_t)(i % 1009))) {
            printf("element %zu is %g\n", i, values[i]);
            exit(1);
        }
    }
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    int64_t length = argc > 1 ? strtol(argv[1], NULL, 10) : 1;
    PsClient *client = NULL;
    check(ps_connect(NULL, &client));
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    PsVariable *w = NULL;
    check(ps_declare_dense(client, "w", &length, 1, &spec, &w));
    print_transports(client);

    float *values = calloc((size_t)length, sizeof *values);
    for (char line[32]; values && fgets(line, sizeof line, stdin);) {
        for (long n_steps = strtol(line, NULL, 10); n_steps > 0; n_steps--)
            take_step(client, w, values, (size_t)length);
        if (strcmp(line, "transports\n") == 0)
            print_transports(client);
        else
            puts("done");
    }
    free(values);
    check(ps_complete(client));
    check(ps_close(client));
    return 0;
}
