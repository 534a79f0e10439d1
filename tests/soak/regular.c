/* regular: a client that is set up by its environment, and trains at a gentle pace until it is killed. After
 * its first batch it prints its transport. It prints a failure, and exits. */
#include <psclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define LENGTH 70000 /* two blocks */
#define WIDTH 16
#define N_IDS 256
#define MAX_ROWS 20000
#define PAUSE_MICROSECONDS 500000

static void check(PsStatus status)
{
    if (status != PS_OK) {
        printf("%s: %s\n", ps_status_name(status), ps_error_message());
        exit(1);
    }
}

/* Ids never repeat, so only the limit on rows keeps the table from growing. The pause lies within the step,
 * so that a kill finds gradients waiting at the server. ps_wait() reports every call's failure. */
static PsStatus train_batch(PsClient *client, PsVariable *w, PsVariable *items)
{
    static float values[LENGTH], gradient[LENGTH] = {1}, rows[N_IDS * WIDTH],
                                 row_gradients[N_IDS * WIDTH] = {1};
    static int64_t next_id;
    int64_t ids[N_IDS];
    for (size_t i = 0; i < N_IDS; i++)
        ids[i] = ((int64_t)getpid() << 32) + next_id++;
    ps_get(w, values, LENGTH, NULL);
    ps_prefetch(items, ids, N_IDS, rows, NULL);
    ps_send(w, gradient, LENGTH, NULL);
    ps_send_rows(items, ids, N_IDS, row_gradients, NULL);
    usleep(PAUSE_MICROSECONDS);
    if (ps_rank(client) >= 0)
        ps_step(client, NULL);
    return ps_wait(client);
}

int main(void)
{
    setvbuf(stdout, NULL, _IOLBF, 0);
    PsClient *client = NULL;
    check(ps_connect(NULL, &client));
    PsSpec spec = PS_SPEC_INIT;
    spec.init = "normal(std=0.1)";
    spec.optimizer = "adam";
    PsVariable *w = NULL, *items = NULL;
    check(ps_declare_dense(client, "w", &(int64_t){LENGTH}, 1, &spec, &w));
    spec.max_rows = MAX_ROWS;
    check(ps_declare_table(client, "items", WIDTH, &spec, &items));

    for (bool first = true;; first = false) {
        PsStatus status = train_batch(client, w, items);
        /* On a busy machine a lease can lapse. */
        check(status == PS_EXPELLED ? ps_recover(client, PS_UNDECIDED) : status);
        if (first) {
            PsShardStats stats = PS_SHARD_STATS_INIT;
            check(ps_shard_stats(client, 0, &stats));
            puts(stats.transport);
        }
    }
}
