/* Readers of followers, while two sync trainers add 1 to everything in each step on three shards. */
#include "support/cluster.h"
#include "support/suspending.h"

enum {
    N_SHARDS = 3,
    N_TRAINERS = 2,
    LENGTH = 2 * 65536 + 5, /* three blocks */
    N_IDS = 1500,           /* which take several operations */
    WIDTH = 64,
    N_FEW = 40,
};

/* ---- The model ---- */

typedef struct {
    PsClient *client;
    PsVariable *dense, *wide, *narrow;
    int64_t ids[N_IDS];
    float values[LENGTH], wide_rows[N_IDS * WIDTH], narrow_rows[N_FEW];
} PsModel;

static PsModel *model_new(PsClient *client)
{
    PsModel *model = g_new0(PsModel, 1);
    model->client = client;
    for (int64_t i = 0; i < N_IDS; i++)
        model->ids[i] = i * 7919;
    return model;
}

static void model_free(PsModel *model)
{
    ps_close(model->client);
    g_free(model);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsModel, model_free)

typedef struct {
    PsModel *model;
    pthread_t thread;
    _Atomic int64_t *last_step;
    PsStatus status;
} PsTrainer;

static void *train(void *object)
{
    PsTrainer *trainer = object;
    PsModel *model = trainer->model;
    for (size_t i = 0; i < LENGTH; i++)
        model->values[i] = 1.0F / N_TRAINERS;
    while (trainer->status == PS_OK && ps_steps(model->client) < *trainer->last_step) {
        ps_send(model->dense, model->values, LENGTH, NULL);
        ps_send_rows(model->wide, model->ids, N_IDS, model->values, NULL);
        ps_send_rows(model->narrow, model->ids, N_FEW, model->values, NULL);
        ps_step(model->client, NULL);
        ps_prefetch(model->narrow, model->ids, N_FEW, model->narrow_rows, NULL);
        trainer->status = ps_wait(model->client);
    }
    trainer->status = trainer->status ?: ps_complete(model->client);
    return NULL;
}

typedef struct {
    PsCluster *cluster;
    PsTrainer trainers[N_TRAINERS];
    _Atomic int64_t last_step;
    PsDaemon followers[2];
} PsScene;

static PsScene *scene_start(void)
{
    PsScene *scene = g_new0(PsScene, 1);
    scene->cluster = cluster_start(N_SHARDS, NULL);
    scene->last_step = INT64_MAX;
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        PsTrainer *trainer = &scene->trainers[rank];
        PsModel *model = trainer->model = model_new(cluster_connect(scene->cluster, rank, N_TRAINERS));
        model->dense = declare_vector(model->client, "dense", LENGTH, "add");
        model->wide = declare_table(model->client, "wide", WIDTH, "add");
        model->narrow = declare_table(model->client, "narrow", 1, "add");
        trainer->last_step = &scene->last_step;
        pthread_create(&trainer->thread, NULL, train, trainer);
    }
    return scene;
}

static void scene_stop(PsScene *scene)
{
    scene->last_step = 0;
    for (int rank = 0; rank < N_TRAINERS; rank++) {
        pthread_join(scene->trainers[rank].thread, NULL);
        CHECK_INT(scene->trainers[rank].status, PS_OK);
        model_free(scene->trainers[rank].model);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(scene->followers); i++)
        CHECK_INT(daemon_stop(&scene->followers[i], SIGTERM), 0);
    cluster_stop(scene->cluster);
    g_free(scene);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsScene, scene_stop)

static const char *start_follower(PsScene *scene, size_t index, const char *address, const char *flag)
{
    g_autofree char *listen = g_strconcat("--listen=", address, NULL);
    g_autofree char *follow = g_strconcat("--follow=", scene->cluster->servers, NULL);
    const char *flags[] = {listen, follow, "--follow-every=0.02", "--log-level=warning", flag, NULL};
    PsError error;
    if (daemon_start(&scene->followers[index], flags, &error) != PS_OK)
        FAIL("%s", error.message);
    return scene->followers[index].address;
}

/* ---- Reading ---- */

static PsModel *open_reader(const PsScene *scene, const char *servers, const char *transports)
{
    PsOptions options = cluster_options(scene->cluster, 0, 0);
    options.servers = servers;
    options.transports = transports;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    PsModel *model = model_new(client);
    CHECK_OK(ps_open(client, "dense", &model->dense));
    CHECK_OK(ps_open(client, "wide", &model->wide));
    CHECK_OK(ps_open(client, "narrow", &model->narrow));
    return model;
}

static bool are_all(const float *values, size_t count, float expected)
{
    return values[0] == expected && memcmp(values, values + 1, (count - 1) * sizeof *values) == 0;
}

/* Three calls under one pin. Returns the version's lowest step. */
static int64_t read_pinned(PsModel *model, size_t n_ids, bool reads_dense)
{
    PsVersion version = PS_VERSION_INIT;
    CHECK_OK(ps_pin(model->client, &version));
    CHECK_OK(ps_prefetch(model->wide, model->ids, n_ids, model->wide_rows, NULL));
    CHECK_OK(ps_wait(model->client));
    CHECK_OK(ps_prefetch(model->narrow, model->ids, N_FEW, model->narrow_rows, NULL));
    if (reads_dense)
        CHECK_OK(ps_get(model->dense, model->values, LENGTH, NULL));
    CHECK_OK(ps_wait(model->client));
    CHECK_OK(ps_unpin(model->client));

    /* Ids 0 to 39 have rows on every follower, in both tables. */
    bool has_lowest = false, has_highest = false;
    for (size_t i = 0; i < N_FEW; i++) {
        float step = model->narrow_rows[i];
        CHECK(step == (float)version.step || step == (float)version.highest_step);
        CHECK(are_all(model->wide_rows + i * WIDTH, WIDTH, step));
        has_lowest |= step == (float)version.step;
        has_highest |= step == (float)version.highest_step;
    }
    CHECK(has_lowest && has_highest);
    if (ps_shards(model->client) == 1) {
        CHECK_INT(version.highest_step, version.step);
        CHECK(are_all(model->wide_rows, n_ids * WIDTH, (float)version.step));
        CHECK(!reads_dense || are_all(model->values, LENGTH, (float)version.step));
    }
    return version.step;
}

/* Goes on until it has also seen many versions. */
static void read_pinned_often(PsModel *model)
{
    int64_t last = -1;
    for (int n_reads = 0, n_steps = 0; n_reads < REPEATS(10000) || n_steps < 20; n_reads++) {
        int64_t step = read_pinned(model, n_reads % 100 ? N_FEW : N_IDS, !(n_reads % 20));
        CHECK(step >= last);
        n_steps += step > last;
        last = step;
    }
}

/* One call without a pin. Returns the step that all its values have. */
static float read_at_once(PsModel *model)
{
    PsRead reads[] = {PS_READ_INIT, PS_READ_INIT, PS_READ_INIT};
    reads[0].variable = model->wide;
    reads[0].values = model->wide_rows;
    reads[0].count = N_IDS;
    reads[1].variable = model->narrow;
    reads[1].values = model->narrow_rows;
    reads[1].count = N_FEW;
    reads[0].ids = reads[1].ids = model->ids;
    reads[2].variable = model->dense;
    reads[2].values = model->values;
    reads[2].count = LENGTH;
    CHECK_OK(ps_read_many(model->client, reads, G_N_ELEMENTS(reads), NULL));
    CHECK_OK(ps_wait(model->client));
    float step = model->values[0];
    CHECK(are_all(model->values, LENGTH, step) && are_all(model->wide_rows, (size_t)N_IDS * WIDTH, step) &&
          are_all(model->narrow_rows, N_FEW, step));
    return step;
}

static void read_through_versions(PsModel *model, int n_versions)
{
    for (float last = read_at_once(model), step = 0; n_versions; last = step)
        n_versions -= (step = read_at_once(model)) != last;
}

TEST(thousands_of_pinned_reads_each_see_one_step_on_one_follower)
{
    g_autoptr(PsScene) scene = scene_start();
    g_autoptr(PsModel) model = open_reader(scene, start_follower(scene, 0, "127.0.0.1:0", NULL), NULL);
    read_pinned_often(model);
}

TEST(thousands_of_pinned_reads_each_see_one_step_on_each_of_two_followers_that_share_the_model)
{
    g_autoptr(PsScene) scene = scene_start();
    g_autofree char *servers = g_strjoin(",", start_follower(scene, 0, "127.0.0.1:0", "--shard=0/2"),
                                         start_follower(scene, 1, "127.0.0.1:0", "--shard=1/2"), NULL);
    g_autoptr(PsModel) model = open_reader(scene, servers, NULL);
    read_pinned_often(model);
}

TEST(a_call_of_many_operations_sees_one_step_without_a_pin_on_every_transport)
{
    g_autoptr(PsScene) scene = scene_start();
    const char *address = start_follower(scene, 0, "127.0.0.1:0", NULL);
    for (const char *const *transport = (const char *[]){"shm", "tcp", "grpc", NULL}; *transport;
         transport++) {
        g_autoptr(PsModel) model = open_reader(scene, address, *transport);
        read_through_versions(model, 30);
        for (int i = 0; i < 100; i++) {
            CHECK_OK(ps_get(model->dense, model->values, LENGTH, NULL));
            CHECK_OK(ps_prefetch(model->wide, model->ids, N_IDS, model->wide_rows, NULL));
            CHECK_OK(ps_wait(model->client));
            CHECK(are_all(model->values, LENGTH, model->values[0]));
            CHECK(are_all(model->wide_rows, (size_t)N_IDS * WIDTH, model->wide_rows[0]));
        }
    }
}

static void *signal_follower(void *object)
{
    static int n_calls;
    daemon_stop(object, n_calls++ % 3 ? SIGKILL : SIGTERM);
    return NULL;
}

TEST(a_reader_gets_no_error_while_each_of_its_two_followers_in_turn_is_killed_or_stopped)
{
    g_autoptr(PsScene) scene = scene_start();
    g_autofree char *first = g_strdup(start_follower(scene, 0, "127.0.0.1:0", NULL));
    g_autofree char *second = g_strdup(start_follower(scene, 1, "127.0.0.1:0", NULL));
    g_autofree char *servers = g_strjoin(" | ", first, second, NULL);
    g_autoptr(PsModel) ready = open_reader(scene, first, NULL);
    g_autoptr(PsModel) model = open_reader(scene, servers, NULL);
    for (int round = 0; round < 6; round++) {
        pthread_t killer;
        pthread_create(&killer, NULL, signal_follower, &scene->followers[round % 2]);
        do
            read_at_once(model);
        while (pthread_tryjoin_np(killer, NULL));
        read_through_versions(model, 2);
        start_follower(scene, round % 2, round % 2 ? second : first, NULL);
    }
    PsShardStats stats = PS_SHARD_STATS_INIT;
    CHECK_OK(ps_shard_stats(model->client, 0, &stats));
    CHECK(stats.reconnects >= 6);
    read_through_versions(ready, 2); /* its only follower has restarted three times */
}

TEST(a_pin_keeps_its_version_beside_the_next_and_fails_loudly_once_it_has_done_so_for_too_long)
{
    g_autoptr(PsScene) scene = scene_start();
    const char *address = start_follower(scene, 0, "127.0.0.1:0", "--max-pin=2");
    g_autoptr(PsModel) model = open_reader(scene, address, NULL);
    g_autoptr(PsModel) other = open_reader(scene, address, NULL);
    PsVersion pinned = PS_VERSION_INIT, next = PS_VERSION_INIT, again = PS_VERSION_INIT;
    CHECK_OK(ps_pin(model->client, &pinned));
    do
        CHECK_OK(ps_pin(other->client, &next) ?: ps_unpin(other->client));
    while (next.id == pinned.id);
    CHECK_OK(ps_pin(model->client, &again) ?: ps_unpin(model->client));
    CHECK(again.id == pinned.id && again.age > pinned.age);
    CHECK_NEAR(read_at_once(model), (double)pinned.step, 0);
    CHECK_NEAR(read_at_once(other), (double)next.step, 0);

    do
        CHECK_OK(ps_pin(other->client, &again) ?: ps_unpin(other->client));
    while (again.id == next.id);
    ps_get(model->dense, model->values, LENGTH, NULL);
    CHECK_FAILS(ps_wait(model->client), PS_UNPINNED, "--max-pin");
    CHECK_OK(ps_unpin(model->client));
    CHECK_FAILS(ps_unpin(model->client), PS_MISUSE, "pinned no version");
    CHECK(read_at_once(model) >= (float)again.step);
}

TEST(training_goes_on_past_a_stopped_follower_which_then_catches_up)
{
    g_autoptr(PsScene) scene = scene_start();
    g_autoptr(PsModel) model = open_reader(scene, start_follower(scene, 0, "127.0.0.1:0", NULL), NULL);
    g_autoptr(PsModel) direct = open_reader(scene, scene->cluster->servers, NULL);
    for (int round = 0; round < 5; round++) {
        float step = read_at_once(model);
        suspend(scene->followers[0].pid);
        do
            CHECK_OK(ps_prefetch(direct->narrow, direct->ids, 1, direct->narrow_rows, NULL)
                         ?: ps_wait(direct->client));
        while (direct->narrow_rows[0] < step + 50);
        kill(scene->followers[0].pid, SIGCONT);
        while (read_at_once(model) < direct->narrow_rows[0])
            continue;
    }
}
