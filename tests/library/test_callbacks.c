/* Callbacks and their pool. A callback only records what it sees, and the main thread checks it. */
#include <semaphore.h>
#include <unistd.h>

#include "library/team.h"

typedef struct {
    PsCluster *cluster;
    PsClient *ps;
    PsVariable *counter;
    atomic_int n_calls, n_good, n_running, most_running;
    sem_t entered, released;
} PsScene;

static PsScene *scene_start(int n_threads)
{
    PsScene *scene = g_new0(PsScene, 1);
    scene->cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(scene->cluster, 0, 1);
    options.mode = "async";
    options.callback_threads = n_threads;
    CHECK_OK(ps_connect(&options, &scene->ps));
    scene->counter = declare_vector(scene->ps, "counter", 1, "add");
    sem_init(&scene->entered, 0, 0);
    sem_init(&scene->released, 0, 0);
    return scene;
}

static void scene_stop(PsScene *scene)
{
    leave(scene->ps);
    cluster_stop(scene->cluster);
    g_free(scene);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsScene, scene_stop)

static const PsCallOptions *calling(PsCallback callback, PsScene *scene)
{
    static _Thread_local PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.callback = callback;
    options.userdata = scene;
    return &options;
}

static PsStatus count_then(PsCallback callback, PsScene *scene)
{
    static const float one = 1;
    return ps_send(scene->counter, &one, 1, calling(callback, scene));
}

/* Waits outside the library. */
static bool take(sem_t *semaphore, time_t seconds)
{
    return sem_timedwait(semaphore, &(struct timespec){time(NULL) + seconds}) == 0;
}

static void expect_success(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    scene->n_calls++;
    scene->n_good += status == PS_OK && g_str_equal(message, "") && gettid() != getpid();
}

static void expect_bad_setting(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    scene->n_calls++;
    scene->n_good += status == PS_INVALID && strstr(message, "'counter'") && strstr(message, "'speed'");
}

TEST(each_callback_runs_once_on_another_thread_with_its_outcome)
{
    g_autoptr(PsScene) scene = scene_start(0);
    for (int i = 0; i < 500; i++)
        count_then(expect_success, scene);
    ps_tune(scene->counter, "speed=1", calling(expect_bad_setting, scene));
    ps_send(declare_vector(scene->ps, "empty", 0, "add"), NULL, 0, calling(expect_success, scene));
    CHECK_FAILS(ps_wait(scene->ps), PS_INVALID, "'speed'");
    CHECK_INT(scene->n_calls, 502);
    CHECK_INT(scene->n_good, 502);
}

TEST(a_call_that_fails_at_once_runs_no_callback_and_makes_no_future)
{
    g_autoptr(PsScene) scene = scene_start(0);
    PsFuture *future = NULL;
    PsCallOptions options = *calling(expect_success, scene);
    options.future = &future;
    CHECK_FAILS(ps_get(scene->counter, (float[2]){0}, 2, &options), PS_INVALID, "not 2");
    CHECK_FAILS(ps_wait(scene->ps), PS_INVALID, "not 2");
    CHECK(!future && scene->n_calls == 0);
}

static void linger(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    int n_running = ++scene->n_running, most = scene->most_running;
    while (most < n_running && !atomic_compare_exchange_weak(&scene->most_running, &most, n_running))
        continue;
    sem_post(&scene->entered);
    scene->n_good += take(&scene->released, 60);
    scene->n_running--;
}

TEST(the_pool_runs_as_many_callbacks_at_once_as_its_size_and_data_flows_meanwhile)
{
    for (int size = 1; size <= 5; size += 4) {
        g_autoptr(PsScene) scene = scene_start(size);
        for (int i = 0; i < 12; i++)
            count_then(linger, scene);
        for (int i = 0; i < size; i++)
            CHECK(take(&scene->entered, 60));
        CHECK_NEAR(read_one(scene->counter), 12, 0);
        PsStats stats = PS_STATS_INIT;
        CHECK_OK(ps_stats(scene->ps, &stats));
        CHECK(stats.outstanding == 12 && stats.callback_threads == (uint64_t)size && stats.idle_threads == 0);

        for (int i = 0; i < 12; i++)
            sem_post(&scene->released);
        CHECK_OK(ps_wait(scene->ps));
        CHECK_OK(ps_stats(scene->ps, &stats));
        CHECK(stats.outstanding == 0 && stats.idle_threads == (uint64_t)size);
        CHECK_INT(scene->n_good, 12);
        CHECK_INT(scene->most_running, size);
    }
}

static void call_again(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    if (++scene->n_calls < 100)
        count_then(call_again, scene);
}

TEST(wait_also_waits_for_the_calls_that_callbacks_make)
{
    g_autoptr(PsScene) scene = scene_start(2);
    count_then(call_again, scene);
    CHECK_OK(ps_wait(scene->ps));
    CHECK_INT(scene->n_calls, 100);
    CHECK_NEAR(read_one(scene->counter), 100, 0);
}

static void wait_for_the_next(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    if (++scene->n_calls == 20)
        return;
    PsFuture *future = NULL;
    PsCallOptions options = *calling(wait_for_the_next, scene);
    options.future = &future;
    ps_tune(scene->counter, "", &options);
    scene->n_good += ps_future_wait(future, 60) == PS_OK;
    ps_future_free(future);
}

TEST(callbacks_that_wait_for_each_other_do_not_use_up_a_pool_of_one)
{
    g_autoptr(PsScene) scene = scene_start(1);
    count_then(wait_for_the_next, scene);
    CHECK_OK(ps_wait(scene->ps));
    CHECK_INT(scene->n_good, 19);
}

static void misbehave(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    scene->n_good += ps_wait(scene->ps) == PS_MISUSE && strstr(ps_error_message(), "ps_wait");
    scene->n_good += ps_complete(scene->ps) == PS_MISUSE && strstr(ps_error_message(), "ps_complete");
    scene->n_good += ps_recover(scene->ps, PS_CONTINUE) == PS_MISUSE;
    scene->n_good += ps_close(scene->ps) == PS_MISUSE && strstr(ps_error_message(), "callback");
}

TEST(waiting_for_everything_in_a_callback_is_misuse_and_harms_nothing)
{
    g_autoptr(PsScene) scene = scene_start(0);
    count_then(misbehave, scene);
    CHECK_OK(ps_wait(scene->ps));
    CHECK_INT(scene->n_good, 4);
    CHECK_NEAR(read_one(scene->counter), 1, 0);
}

static void ask_around(PsStatus status, const char *message, void *userdata)
{
    PsScene *scene = userdata;
    PsVariable *variable = NULL;
    PsProgress progress = PS_PROGRESS_INIT;
    scene->n_good += ps_declare_table(scene->ps, "late", 4, NULL, &variable) == PS_OK;
    scene->n_good += ps_progress(scene->ps, 0, &progress) == PS_OK && progress.step == 1;
}

TEST(a_callback_may_declare_and_read_the_progress)
{
    g_autoptr(PsScene) scene = scene_start(1);
    ps_step(scene->ps, calling(ask_around, scene));
    CHECK_OK(ps_wait(scene->ps));
    CHECK_INT(scene->n_good, 2);
}

static void call_many(PsStatus status, const char *message, void *userdata)
{
    for (int i = 0; i < 20; i++)
        count_then(expect_success, userdata);
}

TEST(a_callback_that_blocks_on_a_full_queue_goes_on_when_there_is_room)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, -1, 0);
    options.callback_threads = 1;
    options.max_queued = 1;
    PsScene scene = {0};
    CHECK_OK(ps_connect(&options, &scene.ps));
    scene.counter = declare_vector(scene.ps, "counter", 1, "add");
    for (int i = 0; i < 10; i++)
        count_then(call_many, &scene);
    CHECK_OK(ps_wait(scene.ps));
    CHECK_INT(scene.n_good, 200);
    CHECK_NEAR(read_one(scene.counter), 210, 0);
    leave(scene.ps);
}
