/* What two trainer processes do with each other: an empty call, and a hand-over of 64 MiB by put and take.
 * That is timed from the put until the taker has the tensor, and its word for that is back. */
#include <signal.h>

#include "psbench/team.h"

#define KEY "tensor"

typedef struct {
    const char *servers;
    PsSamples calls, hand_overs;
} PsDuet;

typedef struct {
    PsClient *client;
    float *values;
    int64_t n_steps;
} PsPlayer;

/* ---- Rank 1 serves ---- */

static void answer_at_once(PsRequest *request, const PsParcel *arguments, void *unused)
{
    bench_check(ps_answer(request, NULL));
}

static float expected_value(size_t index)
{
    return (float)(index % 1000003);
}

/* Reading every value is no part of a hand-over, so only the first, which warms up, has that done. */
static void check_values(const PsTensor *tensor, int64_t step)
{
    const float *values = tensor->values;
    bool intact = tensor->shape[0] == DENSE_SIZE && values[0] == (float)step;
    for (size_t i = 1; intact && i < DENSE_SIZE; i += step ? 65521 : 1)
        intact = values[i] == expected_value(i);
    if (!intact)
        bench_fail("tensor %" PRId64 " has arrived with other values", step);
}

/* The tensor of that step, or with a step of -1 the next message. */
static PsParcel *take(PsClient *client, int64_t step)
{
    PsParcel *parcel = NULL;
    PsFuture *future = NULL;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.future = &future;
    bench_check(step < 0 ? ps_receive(client, &parcel, &options)
                         : ps_take(client, KEY, step, &parcel, &options));
    bench_check(ps_future_wait(future, PS_FOREVER));
    ps_future_free(future);
    return parcel;
}

static void serve(PsClient *client)
{
    bench_check(ps_on_call(client, "nothing", answer_at_once, NULL));
    bench_check(ps_join(client, 0));
    for (int64_t step = 0;; step++) {
        PsParcel *parcel = take(client, step);
        bool is_last = parcel->dead;
        if (!is_last)
            check_values(parcel->tensors[0], step);
        ps_parcel_free(parcel);
        if (is_last)
            return;
        bench_check(ps_post(client, 0, NULL, NULL));
    }
}

/* ---- Rank 0 measures ---- */

static void call(void *object)
{
    PsPlayer *player = object;
    ps_call(player->client, 1, "nothing", NULL, NULL, NULL);
    bench_check(ps_wait(player->client));
}

static void hand_over(void *object)
{
    PsPlayer *player = object;
    PsTensor tensor = {sizeof tensor, PS_FLOAT32, 1, {DENSE_SIZE}, player->values};
    player->values[0] = (float)player->n_steps;
    ps_put(player->client, KEY, player->n_steps++, &tensor, NULL);
    ps_parcel_free(take(player->client, -1));
    bench_check(ps_wait(player->client));
}

static void measure(PsClient *client, PsDuet *duet)
{
    g_autofree float *values = g_new(float, DENSE_SIZE);
    for (size_t i = 0; i < DENSE_SIZE; i++)
        values[i] = expected_value(i);
    PsPlayer player = {client, values};
    if (bench_wants("call"))
        bench_time((PsTask){call, &player}, &duet->calls);
    bench_check(ps_join(client, 0));
    if (bench_wants("hand-over"))
        bench_time((PsTask){hand_over, &player}, &duet->hand_overs);
    ps_put(client, KEY, player.n_steps, NULL, NULL);
}

static void play(int rank, void *object)
{
    PsDuet *duet = object;
    PsClient *client = bench_join(duet->servers, NULL, NULL, rank, 2);
    if (rank)
        serve(client);
    else
        measure(client, duet);
    bench_check(ps_join(client, 0));
    bench_leave(client);
}

void suite_peers(void)
{
    PsDaemon daemon;
    bench_start_psd(&daemon, NULL);
    PsDuet *duet = shared_new(sizeof *duet);
    duet->servers = daemon.address;
    bool ok = team_run(2, play, duet);
    daemon_stop(&daemon, SIGTERM);
    if (!ok)
        bench_fail("a trainer failed");
    if (bench_wants("call"))
        bench_report_steps("call", &duet->calls, 1);
    if (bench_wants("hand-over"))
        bench_report_steps("hand-over", &duet->hand_overs, 1);
    shared_free(duet, sizeof *duet);
}
