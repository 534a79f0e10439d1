/* Completing, closing and recovering while mail is under way. */
#include "peers/crew.h"

static int keyboard;
static _Thread_local bool pressed; /* Ctrl-C */

static bool is_pressed(void *userdata)
{
    return userdata == &keyboard && pressed;
}

/* A trainer that is alone in its run, and so calls itself. */
static PsClient *connect_alone(const PsCluster *cluster, double timeout)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.interrupted = is_pressed;
    options.userdata = &keyboard;
    options.timeout = timeout;
    pressed = false;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

typedef struct {
    PsLatch latch;
    PsRequest *request;
} PsDesk;

static void defer(PsRequest *request, const PsParcel *arguments, void *userdata)
{
    PsDesk *desk = userdata;
    desk->request = request;
    latch_add(&desk->latch);
}

static void echo(PsRequest *request, const PsParcel *arguments, void *unused)
{
    ps_answer(request, arguments);
}

TEST(calls_go_on_after_an_interrupted_complete)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsClient *client = connect_alone(cluster, 60);
    PsDesk desk = {LATCH_INIT};
    g_autoptr(PsParcel) results = NULL;
    CHECK_OK(ps_on_call(client, "defer", defer, &desk) ?: ps_call(client, 0, "defer", NULL, &results, NULL));
    latch_await(&desk.latch, 1);
    pressed = true;
    CHECK_FAILS(ps_complete(client), PS_CANCELLED, "interrupted");
    CHECK_FAILS(ps_join(client, 0), PS_CANCELLED, "interrupted");
    pressed = false;
    CHECK_OK(ps_answer(desk.request, typed(5)) ?: ps_wait(client));
    CHECK(results && results->type == 5);
    leave(client);
}

typedef struct {
    PsClient *client;
    PsLatch ended;
    PsStatus status;
} PsWorker;

static void count_end(PsStatus status, const char *message, void *ended)
{
    latch_add(ended);
}

/* Makes calls with callbacks, one at a time and far apart, until one is refused. */
static void work_on(const PsParcel *message, void *userdata)
{
    PsWorker *worker = userdata;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.callback = count_end;
    options.userdata = &worker->ended;
    for (int n_calls = 1; (worker->status = ps_barrier(worker->client, &options)) == PS_OK; n_calls++) {
        latch_await(&worker->ended, n_calls);
        g_usleep(200 * MILLISECOND);
    }
}

TEST(an_interrupted_close_refuses_the_calls_of_a_handler_that_still_runs)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsWorker worker = {connect_alone(cluster, 60), LATCH_INIT};
    CHECK_OK(ps_on_message(worker.client, work_on, &worker) ?: ps_post(worker.client, 0, NULL, NULL));
    latch_await(&worker.ended, 1);
    pressed = true;
    CHECK_FAILS(ps_close(worker.client), PS_CANCELLED, "interrupted");
    CHECK_INT(worker.status, PS_CANCELLED);
}

TEST(closing_does_not_wait_for_ever_to_send_an_answer_to_a_dead_shard)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsClient *client = connect_alone(cluster, 3);
    PsDesk desk = {LATCH_INIT};
    CHECK_OK(ps_on_call(client, "defer", defer, &desk) ?: ps_call(client, 0, "defer", NULL, NULL, NULL));
    latch_await(&desk.latch, 1);
    daemon_stop(&cluster->shards[0], SIGKILL);
    CHECK_OK(ps_answer(desk.request, NULL));
    CHECK_FAILS(ps_close(client), PS_TIMEOUT, "call 'defer' to rank 0 timed out");
}

TEST(a_late_answer_does_not_stay_in_the_shards_budget)
{
    static const float values[10 * MIB / sizeof(float)];
    g_autoptr(PsCluster) cluster = cluster_start(1, "--memory=16M");
    PsClient *client = connect_alone(cluster, 60);
    PsDesk desk = {LATCH_INIT};
    PsFuture *future = NULL;
    CHECK_OK(ps_on_call(client, "defer", defer, &desk) ?: ps_on_call(client, "echo", echo, NULL));
    CHECK_OK(ps_call(client, 0, "defer", NULL, NULL, within(0, &future)));
    latch_await(&desk.latch, 1);
    ps_future_cancel(future);
    CHECK_FAILS(finish(future), PS_CANCELLED, "cancelled");
    CHECK_OK(ps_call(client, 0, "echo", NULL, NULL, NULL) ?: ps_wait(client));

    PsParcel late = parcel_of_bytes(0, values, sizeof values);
    PsTensor tensor = vector_of(values, G_N_ELEMENTS(values));
    CHECK_OK(ps_answer(desk.request, &late) ?: ps_join(client, 0));
    CHECK_OK(put_one(client, "x", 0, &tensor));
    leave(client);
}

enum {
    N_HANDLES = 300
};

static void read_last(PsRequest *request, const PsParcel *arguments, void *last)
{
    PsFuture *future = NULL;
    float value = 0;
    if (ps_get(last, &value, 1, within(0, &future)) ?: finish(future))
        ps_refuse(request, ps_error_message());
    else
        ps_answer(request, NULL);
}

TEST(a_handler_does_not_run_until_a_recovery_has_opened_the_handles_again)
{
    g_autoptr(PsTeam) crew = crew_start(1, 2, 2, NULL);
    PsClient *bob = crew->ps[1];
    PsVariable *last = NULL;
    for (int i = 0; i < N_HANDLES; i++) {
        g_autofree char *name = g_strdup_printf("w%d", i);
        last = declare_vector(bob, name, 1, NULL);
    }
    CHECK_OK(ps_on_call(bob, "read", read_last, last) ?: ps_close(crew->ps[0]));
    CHECK_FAILS(ps_barrier(bob, NULL) ?: ps_wait(bob), PS_TRAINER_LOST, "ann");
    crew_connect(crew, 0);
    CHECK_OK(ps_call(crew->ps[0], 1, "read", NULL, NULL, NULL));
    CHECK_OK(ps_recover(bob, PS_CONTINUE));
    CHECK_OK(ps_wait(crew->ps[0]));
}
