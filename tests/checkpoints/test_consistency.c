/* What a checkpoint holds when it is taken while others write. */
#include "checkpoints/site.h"

typedef struct Worker Worker;

/* A client that repeats `round` on a thread of its own. */
struct Worker {
    PsClient *client;
    PsVariable *variables[3];
    void (*round)(Worker *worker);
    atomic_int n_rounds; /* that have taken effect */
    atomic_bool stop, failed;
    pthread_t thread;
};

static void settle(Worker *worker)
{
    if (ps_wait(worker->client) != PS_OK && !atomic_exchange(&worker->failed, true))
        g_printerr("a worker failed: %s\n", ps_error_message());
}

static void *work(void *object)
{
    Worker *worker = object;
    for (; !worker->stop && !worker->failed; worker->n_rounds++) {
        worker->round(worker);
        settle(worker);
    }
    if (ps_rank(worker->client) >= 0 && ps_complete(worker->client) != PS_OK)
        worker->failed = true;
    return NULL;
}

static void start(Worker *worker, void (*round)(Worker *worker))
{
    worker->round = round;
    CHECK_INT(pthread_create(&worker->thread, NULL, work, worker), 0);
}

static void await_rounds(Worker *worker, int n_more)
{
    for (int goal = worker->n_rounds + n_more; worker->n_rounds < goal && !worker->failed;)
        g_usleep(500);
}

static void stop(Worker *workers, size_t n_workers)
{
    for (size_t i = 0; i < n_workers; i++)
        workers[i].stop = true;
    for (size_t i = 0; i < n_workers; i++) {
        pthread_join(workers[i].thread, NULL);
        CHECK(!workers[i].failed);
        CHECK_OK(ps_close(workers[i].client));
    }
}

/* ---- Rows and their optimizer state ---- */

enum {
    WIDTH = 8,
    N_ASYNC = 3,
    STRIDE = 250, /* new rows in each round */
    DEPTH = 8,    /* a trainer updates each row in so many rounds */
    WINDOW = STRIDE * DEPTH,
    MAX_UPDATES = N_ASYNC * DEPTH,
};

#define ADAM "adam(lr=0.1)"
#define PROBE (-3.0f)

static void send_to_rows(PsClient *client, PsVariable *table, int64_t first, size_t count, float gradient)
{
    g_autofree int64_t *ids = ids_from(first, count);
    g_autofree float *gradients = filled(count * WIDTH, gradient);
    ps_send_rows(table, ids, count, gradients, NULL);
    CHECK_OK(ps_wait(client));
}

static float *read_rows(PsClient *client, PsVariable *table, size_t count)
{
    g_autofree int64_t *ids = ids_from(0, count);
    float *rows = g_new(float, count *WIDTH);
    ps_prefetch(table, ids, count, rows, NULL);
    CHECK_OK(ps_wait(client));
    return rows;
}

static void slide_window(Worker *worker)
{
    g_autofree int64_t *ids = ids_from((int64_t)worker->n_rounds * STRIDE, WINDOW);
    g_autofree float *ones = filled((size_t)WINDOW * WIDTH, 1);
    ps_send_rows(worker->variables[0], ids, WINDOW, ones, NULL);
    ps_step(worker->client, NULL);
    settle(worker);
}

static int updates_after(const int *n_rounds, size_t id)
{
    int last = (int)(id / STRIDE), n_updates = 0;
    for (int rank = 0; rank < N_ASYNC; rank++)
        n_updates += MAX(0, MIN(n_rounds[rank], last + 1) - MAX(0, last + 1 - DEPTH));
    return n_updates;
}

/* All gradients were 1, so a row's value tells how many it had. Its answer to another gradient depends on
 * both moments and on the count, and must be that of a row with as many updates that was never saved. */
static void check_rows(const PsSite *site, const int *at_least, const int *at_most)
{
    PsClient *client = cluster_connect(site->cluster, 0, 0);
    PsVariable *fresh = declare_table(client, "fresh", WIDTH, ADAM), *table = open_variable(client, "rows");
    for (int n = 1; n <= MAX_UPDATES; n++)
        send_to_rows(client, fresh, n, (size_t)(MAX_UPDATES + 1 - n), 1);
    g_autofree float *known = read_rows(client, fresh, MAX_UPDATES + 1);
    send_to_rows(client, fresh, 0, MAX_UPDATES + 1, PROBE);
    g_autofree float *known_probed = read_rows(client, fresh, MAX_UPDATES + 1);

    size_t n_rows = (size_t)MAX(at_most[0], MAX(at_most[1], at_most[2])) * STRIDE + WINDOW;
    g_autofree float *rows = read_rows(client, table, n_rows);
    send_to_rows(client, table, 0, n_rows, PROBE);
    g_autofree float *probed = read_rows(client, table, n_rows);
    for (size_t id = 0; id < n_rows; id++) {
        size_t n = (size_t)(-rows[id * WIDTH] / 0.1f + 0.5f);
        if ((int)n < updates_after(at_least, id) || (int)n > updates_after(at_most, id))
            FAIL("row %zu has %zu updates, which it did not have during the checkpoint", id, n);
        for (size_t i = id * WIDTH; i < (id + 1) * WIDTH; i++)
            if (rows[i] != known[n * WIDTH] || probed[i] != known_probed[n * WIDTH])
                FAIL("row %zu has the value of %zu updates, but not their state", id, n);
    }
    CHECK_OK(ps_close(client));
}

static void save_among_async_trainers(unsigned n_shards, int n_checkpoints, const char *expected_ids)
{
    g_autoptr(PsSite) site = site_start(n_shards);
    Worker workers[N_ASYNC] = {0};
    for (int rank = 0; rank < N_ASYNC; rank++) {
        PsOptions options = cluster_options(site->cluster, rank, N_ASYNC);
        options.mode = "async";
        CHECK_OK(ps_connect(&options, &workers[rank].client));
        workers[rank].variables[0] = declare_table(workers[rank].client, "rows", WIDTH, ADAM);
    }
    PsClient *observer = cluster_connect(site->cluster, 0, 0);
    for (int rank = 0; rank < N_ASYNC; rank++)
        start(&workers[rank], slide_window);

    int at_least[N_ASYNC] = {0}, at_most[N_ASYNC] = {0};
    for (int i = 0; i < n_checkpoints; i++) {
        await_rounds(&workers[i % N_ASYNC], 200 / n_checkpoints);
        for (int rank = 0; rank < N_ASYNC; rank++)
            at_least[rank] = workers[rank].n_rounds;
        take_checkpoint(observer, NULL);
        for (int rank = 0; rank < N_ASYNC; rank++)
            at_most[rank] = workers[rank].n_rounds + 1;
    }
    stop(workers, N_ASYNC);
    CHECK_OK(ps_close(observer));
    g_autofree char *ids = site_numbers(site, "checkpoints", "id");
    CHECK_CONTAINS(ids, expected_ids);
    site_crash_all(site);
    check_rows(site, at_least, at_most);
}

TEST(rows_saved_while_three_async_trainers_add_more_match_their_optimizer_state)
{
    save_among_async_trainers(1, 1, "1");
}

TEST(rows_match_their_optimizer_state_through_a_chain_of_incrementals)
{
    save_among_async_trainers(2, 6, "1 2 3 4 5 6"); /* only a chain keeps so many */
}

/* ---- Counters: each round adds 1 to every element ---- */

enum {
    LENGTH = 12 * 65536,
    N_COUNTED_ROWS = 64,
};

static const char *const names[] = {"one", "two", "three", "four", "five"};

static void declare_counters(Worker *worker)
{
    worker->variables[0] = declare_vector(worker->client, "a", 1, "add");
    worker->variables[1] = declare_vector(worker->client, "b", LENGTH, "add");
    worker->variables[2] = declare_table(worker->client, "c", WIDTH, "add");
}

static void count_in_order(Worker *worker)
{
    g_autofree float *ones = filled(LENGTH, 1);
    g_autofree int64_t *ids = ids_from(0, N_COUNTED_ROWS);
    ps_send(worker->variables[0], ones, 1, NULL);
    settle(worker);
    ps_send(worker->variables[1], ones, LENGTH, NULL);
    settle(worker);
    ps_send_rows(worker->variables[2], ids, N_COUNTED_ROWS, ones, NULL);
    settle(worker);
}

static void count_and_step(Worker *worker)
{
    count_in_order(worker);
    int64_t step = ps_steps(worker->client) + 1;
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.state = &step;
    options.state_size = sizeof step;
    ps_step(worker->client, &options);
}

typedef struct {
    float lowest, highest;
} Range;

static Range range_of(const float *values, size_t count)
{
    Range range = {values[0], values[0]};
    for (size_t i = 0; i < count; i++)
        range = (Range){MIN(range.lowest, values[i]), MAX(range.highest, values[i])};
    return range;
}

static void read_counters(PsClient *client, Range *ranges)
{
    float a = 0;
    g_autofree float *b = g_new0(float, LENGTH);
    ps_get(open_variable(client, "a"), &a, 1, NULL);
    ps_get(open_variable(client, "b"), b, LENGTH, NULL);
    g_autofree float *c = read_rows(client, open_variable(client, "c"), N_COUNTED_ROWS);
    ranges[0] = range_of(&a, 1);
    ranges[1] = range_of(b, LENGTH);
    ranges[2] = range_of(c, (size_t)N_COUNTED_ROWS * WIDTH);
}

static void save_under_each_name(const PsSite *site, Worker *worker)
{
    PsClient *observer = cluster_connect(site->cluster, 0, 0);
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        await_rounds(worker, 3);
        g_usleep(i * 700); /* at another point of the round each time */
        take_checkpoint(observer, names[i]);
    }
    CHECK_OK(ps_close(observer));
}

TEST(writes_to_several_variables_in_order_are_saved_as_one_instant)
{
    g_autoptr(PsSite) site = site_start(1);
    Worker writer = {cluster_connect(site->cluster, 0, 0)};
    declare_counters(&writer);
    start(&writer, count_in_order);
    save_under_each_name(site, &writer);
    stop(&writer, 1);

    float previous = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        PSCTL(site, "restore", names[i]);
        PsClient *client = cluster_connect(site->cluster, 0, 0);
        Range ranges[3];
        read_counters(client, ranges);
        CHECK(ranges[0].lowest > previous);
        CHECK(ranges[0].lowest >= ranges[1].highest);
        CHECK(ranges[1].lowest >= ranges[2].highest);
        CHECK(ranges[2].lowest >= ranges[0].highest - 1);
        previous = ranges[0].lowest;
        CHECK_OK(ps_close(client));
    }
}

TEST(all_shards_save_the_same_step_when_an_observer_asks_in_mid_training)
{
    g_autoptr(PsSite) site = site_start(3);
    Worker workers[2] = {0};
    for (int rank = 0; rank < 2; rank++) {
        workers[rank].client = cluster_connect(site->cluster, rank, 2);
        declare_counters(&workers[rank]);
    }
    for (int rank = 0; rank < 2; rank++)
        start(&workers[rank], count_and_step);
    save_under_each_name(site, &workers[0]);
    await_rounds(&workers[0], 3);
    stop(workers, 2);

    int64_t previous = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        PSCTL(site, "restore", names[i]);
        PsClient *client = cluster_connect(site->cluster, 0, 0);
        PsProgress progress = PS_PROGRESS_INIT;
        CHECK_OK(ps_progress(client, 1, &progress));
        CHECK(progress.step > previous);
        CHECK(memcmp(progress.state, &progress.step, sizeof progress.step) == 0);
        Range ranges[3];
        read_counters(client, ranges);
        for (size_t k = 0; k < 3; k++) {
            CHECK_NEAR(ranges[k].lowest, 2.0 * (double)progress.step, 0);
            CHECK_NEAR(ranges[k].highest, 2.0 * (double)progress.step, 0);
        }
        previous = progress.step;
        CHECK_OK(ps_close(client));
    }
}

/* ---- Little memory ---- */

enum {
    BUDGET = 100 << 20,
    LARGE = BUDGET / 5, /* elements of four bytes: 80% */
};

static void count_large(Worker *worker)
{
    g_autofree float *ones = filled(LARGE, 1);
    ps_send(worker->variables[0], ones, LARGE, NULL);
    settle(worker);
}

TEST(a_server_at_80_percent_of_its_budget_saves_under_load_and_restores_live)
{
    g_autofree char *flag = g_strdup_printf("--memory=%d", BUDGET);
    g_autoptr(PsSite) site = site_start_with(flag);
    Worker writer = {cluster_connect(site->cluster, 0, 0)};
    writer.variables[0] = declare_vector(writer.client, "large", LARGE, "add");
    PsClient *client = cluster_connect(site->cluster, 0, 0);
    start(&writer, count_large);
    int at_least = 0, at_most = 0;
    for (int i = 0; i < 2; i++) {
        await_rounds(&writer, 1);
        at_least = writer.n_rounds;
        take_checkpoint(client, NULL);
        at_most = writer.n_rounds + 1;
    }
    await_rounds(&writer, 3);
    stop(&writer, 1);
    CHECK_OK(ps_close(client));

    PSCTL(site, "restore");
    client = cluster_connect(site->cluster, 0, 0);
    g_autofree float *values = g_new0(float, LARGE);
    ps_get(open_variable(client, "large"), values, LARGE, NULL);
    CHECK_OK(ps_close(client));
    Range range = range_of(values, LARGE);
    CHECK(range.lowest >= (float)at_least && range.highest <= (float)at_most);
    CHECK(range.highest - range.lowest <= 1);
}
