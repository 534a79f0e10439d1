/* Connecting: late and missing servers, disagreements, the environment, and fork(). */
#include <arpa/inet.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include "library/team.h"

/* A socket on a free port, which refuses connections until it listens. */
static int reserve_port(char **addressp)
{
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    CHECK(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    CHECK(bind(fd, (struct sockaddr *)&address, size) == 0);
    CHECK(getsockname(fd, (struct sockaddr *)&address, &size) == 0);
    *addressp = g_strdup_printf("127.0.0.1:%d", ntohs(address.sin_port));
    return fd;
}

static bool has_caller(int fd, int milliseconds)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, milliseconds) == 1;
}

static void *connect_in_thread(void *options)
{
    PsClient *client = NULL;
    ps_connect(options, &client);
    return client;
}

TEST(a_trainer_may_start_before_psd)
{
    PsCluster *cluster = g_new0(PsCluster, 1);
    cluster->n_shards = 1;
    int fd = reserve_port(&cluster->addresses[0]);
    cluster->servers = g_strdup(cluster->addresses[0]);
    CHECK(listen(fd, 8) == 0);
    PsOptions options = cluster_options(cluster, 0, 1);
    pthread_t thread;
    pthread_create(&thread, NULL, connect_in_thread, &options);
    CHECK(has_caller(fd, 60000)); /* so its first attempt fails for certain */
    close(fd);

    cluster_restart(cluster, 0, NULL);
    PsClient *ps = NULL;
    pthread_join(thread, (void **)&ps);
    CHECK(ps != NULL);
    CHECK_NEAR(read_one(declare_vector(ps, "w", 1, NULL)), 0, 0);
    leave(ps);
    cluster_stop(cluster);
}

TEST(without_a_psd_connecting_fails_at_the_deadline_and_names_the_address)
{
    g_autofree char *port = NULL, *directory = g_dir_make_tmp("psd-XXXXXX", NULL);
    g_autofree char *path = g_strconcat("unix:", directory, "/nothing", NULL);
    int fd = reserve_port(&port);
    /* Nothing listens on the first two. The third takes connections and says nothing. */
    const char *addresses[] = {path, port, port};
    for (size_t i = 0; i < G_N_ELEMENTS(addresses); i++) {
        CHECK(i < 2 || listen(fd, 8) == 0);
        PsOptions options = PS_OPTIONS_INIT;
        options.servers = addresses[i];
        options.timeout = 0.3;
        PsClient *ps = NULL;
        int64_t began = g_get_monotonic_time();
        CHECK_FAILS(ps_connect(&options, &ps), PS_TIMEOUT, addresses[i]);
        CHECK(!ps && g_get_monotonic_time() - began >= 299 * MILLISECOND);
    }
    close(fd);
    rmdir(directory);
}

TEST(proxy_variables_are_ignored)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    g_autofree char *address = NULL;
    int proxy = reserve_port(&address);
    CHECK(listen(proxy, 8) == 0);
    g_autofree char *url = g_strconcat("http://", address, NULL);
    const char *names[] = {"grpc_proxy", "https_proxy", "http_proxy", "HTTPS_PROXY", "HTTP_PROXY"};
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        g_setenv(names[i], url, true);
    g_unsetenv("no_proxy");
    g_unsetenv("no_grpc_proxy");

    leave(cluster_connect(cluster, 0, 1));
    CHECK(!has_caller(proxy, 0));
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        g_unsetenv(names[i]);
    close(proxy);
}

TEST(servers_in_the_wrong_order_or_too_few_are_refused_by_name)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    g_autofree char *swapped = g_strconcat(cluster->addresses[1], ",", cluster->addresses[0], NULL);
    PsOptions options = cluster_options(cluster, 0, 1);
    PsClient *ps = NULL;
    options.servers = swapped;
    CHECK_FAILS(ps_connect(&options, &ps), PS_CONFLICT, "shard order");
    CHECK_CONTAINS(ps_error_message(), "127.0.0.1:");
    options.servers = cluster->addresses[0];
    CHECK_FAILS(ps_connect(&options, &ps), PS_CONFLICT, "it is shard 0/2");
    CHECK_CONTAINS(ps_error_message(), cluster->addresses[0]);
    leave(cluster_connect(cluster, 0, 1));
}

/* Rank 0 of two, with a lease that is short because a rival waits it out. */
static PsClient *connect_incumbent(const PsCluster *cluster)
{
    PsOptions options = cluster_options(cluster, 0, 2);
    options.lease = 2;
    PsClient *ps = NULL;
    CHECK_OK(ps_connect(&options, &ps));
    return ps;
}

static void check_run_is_unharmed(const PsCluster *cluster, PsClient *incumbent)
{
    PsClient *second = cluster_connect(cluster, 1, 2);
    PsVariable *w = declare_vector(incumbent, "w", 1, "sgd(lr=1)");
    send_one(w, 4);
    ps_step(incumbent, NULL);
    ps_step(second, NULL);
    CHECK_NEAR(read_one(w), -2, 0);
    leave(incumbent);
    leave(second);
}

TEST(a_rank_taken_twice_is_refused_by_name)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *incumbent = connect_incumbent(cluster), *rival = NULL;
    PsOptions options = cluster_options(cluster, 0, 2);
    CHECK_FAILS(ps_connect(&options, &rival), PS_CONFLICT, "rank 0 is taken");
    check_run_is_unharmed(cluster, incumbent);
}

TEST(trainers_that_disagree_on_their_number_or_mode_are_refused_by_name)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *incumbent = connect_incumbent(cluster), *rival = NULL;
    PsOptions options = cluster_options(cluster, 1, 3);
    CHECK_FAILS(ps_connect(&options, &rival), PS_CONFLICT, "has 2 trainers");
    CHECK_CONTAINS(ps_error_message(), "3 trainers");
    options.trainers = 2;
    options.mode = "async";
    CHECK_FAILS(ps_connect(&options, &rival), PS_CONFLICT, "async");
    check_run_is_unharmed(cluster, incumbent);
}

TEST(the_server_hands_out_the_ranks_that_nobody_named)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    PsClient *ps[] = {cluster_connect(cluster, 1, 3), NULL, NULL};
    ps[1] = cluster_connect(cluster, PS_ANY_RANK, 3);
    ps[2] = cluster_connect(cluster, PS_ANY_RANK, 3);
    CHECK(ps_rank(ps[0]) == 1 && ps_rank(ps[1]) == 0 && ps_rank(ps[2]) == 2);
    for (int i = 0; i < 3; i++)
        ps_barrier(ps[i], NULL);
    for (int i = 0; i < 3; i++)
        leave(ps[i]);
}

TEST(without_options_the_environment_and_the_launcher_say_everything)
{
    g_autoptr(PsCluster) cluster = cluster_start(2, NULL);
    const char *variables[][2] = {{"PS_SERVERS", cluster->servers}, {"RANK", "2"}, {"WORLD_SIZE", "3"}};
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        g_setenv(variables[i][0], variables[i][1], true);
    PsClient *ps = NULL;
    CHECK_OK(ps_connect(NULL, &ps));
    CHECK(ps_rank(ps) == 2 && ps_trainers(ps) == 3 && ps_shards(ps) == 2);
    leave(ps);
    for (size_t i = 0; i < G_N_ELEMENTS(variables); i++)
        g_unsetenv(variables[i][0]);
}

static bool child_is_refused(PsTeam *team, PsFuture *future)
{
    float value = 0;
    PsClient *fresh = NULL;
    PsOptions options = cluster_options(team->cluster, -1, 0);
    ps_future_cancel(future);
    return ps_get(team->w[0], &value, 1, NULL) == PS_MISUSE && strstr(ps_error_message(), "fork") &&
           ps_step(team->ps[0], NULL) == PS_MISUSE && ps_wait(team->ps[0]) == PS_MISUSE &&
           ps_future_wait(future, PS_FOREVER) == PS_MISUSE && ps_complete(team->ps[0]) == PS_MISUSE &&
           ps_close(team->ps[0]) == PS_MISUSE && ps_connect(&options, &fresh) == PS_MISUSE;
}

TEST(after_fork_the_child_gets_an_error_and_the_parent_is_unharmed)
{
    g_autoptr(PsTeam) team = team_start(2, 2, NULL);
    float value = 0;
    PsFuture *read = NULL;
    send_one(team->w[0], 4);
    ps_step(team->ps[0], NULL);
    CHECK_OK(ps_get(team->w[0], &value, 1, detached(&read)));
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!child_is_refused(team, read));
    }
    int status = -1;
    CHECK_INT(waitpid(child, &status, 0), child);
    CHECK_INT(status, 0);
    ps_step(team->ps[1], NULL);
    CHECK_OK(finish(read));
    CHECK_NEAR(value, -2, 0);
}
