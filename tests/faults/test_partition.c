/* A partition between two network namespaces, one for psd and one for this process. They are joined by a veth
 * pair and by nothing else. Where they cannot be made, the program is skipped. */
#include <fcntl.h>
#include <sched.h>
#include <unistd.h>

#include "faults/outage.h"

#define SKIPPED 77 /* as an exit status, for meson */
#define SERVER_HOST "192.0.2.1"
#define CLIENT_HOST "192.0.2.2"

enum {
    SERVER,
    CLIENT
};

static int hosts[2] = {-1, -1};

/* It runs in the calling thread's namespace. */
G_GNUC_PRINTF(1, 2) static bool ip(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *words = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *command = g_strconcat("ip ", words, NULL);
    int status = -1;
    return g_spawn_command_line_sync(command, NULL, NULL, &status, NULL) && status == 0;
}

/* The names are removed at once, so the namespaces end with the processes in them, however those end. */
static bool make_hosts(void)
{
    g_autofree char *server = g_strdup_printf("psd-test-%d-server", getpid());
    g_autofree char *client = g_strdup_printf("psd-test-%d-client", getpid());
    const char *names[] = {server, client};
    int n_made = 0;
    while (n_made < 2 && ip("netns add %s", names[n_made]))
        n_made++;
    bool joined = n_made == 2 && ip("-n %s link add wire type veth peer name wire netns %s", server, client);
    for (int host = 0; host < n_made; host++) {
        g_autofree char *path = g_strconcat("/run/netns/", names[host], NULL);
        hosts[host] = open(path, O_RDONLY | O_CLOEXEC);
        CHECK(ip("netns delete %s", names[host]));
    }
    return joined;
}

static void enter(int host)
{
    CHECK_INT(setns(hosts[host], CLONE_NEWNET), 0);
}

/* The library's threads inherit the client's namespace, in which this thread is left. */
static PsCluster *start_apart(void)
{
    if (hosts[SERVER] < 0 && !make_hosts()) {
        puts("skipped: network namespaces cannot be made here; that takes root and iproute2");
        exit(SKIPPED);
    }
    PsCluster *cluster = g_new0(PsCluster, 1);
    cluster->n_shards = 1;
    enter(SERVER);
    CHECK(ip("address replace " SERVER_HOST "/30 dev wire") && ip("link set wire up"));
    PsError error;
    if (daemon_start(
            &cluster->shards[0],
            (const char *[]){"--listen=" SERVER_HOST ":0", "--insecure", "--log-level=warning", NULL},
            &error) != PS_OK)
        FAIL("%s", error.message);
    cluster->addresses[0] = g_strdup(cluster->shards[0].address);
    cluster->servers = g_strdup(cluster->shards[0].address);
    enter(CLIENT);
    CHECK(ip("address replace " CLIENT_HOST "/30 dev wire") && ip("link set wire up"));
    return cluster;
}

/* The server's end goes down, so the client's packets vanish without a word. */
static void partition(PsCluster *cluster, bool on)
{
    enter(SERVER);
    CHECK(ip("link set wire %s", on ? "down" : "up"));
    enter(CLIENT);
}

NETWORK_TEST(calls_across_a_partition_end_by_their_deadline_and_give_their_buffers_back)
{
    g_autoptr(PsCluster) cluster = start_apart();
    outage_check_calls(cluster, transports, partition);
}

TEST(a_trainer_on_another_host_moves_to_tcp)
{
    g_autoptr(PsCluster) cluster = start_apart();
    PsTrainer trainer = trainer_join(cluster_options(cluster, 0, 1));
    CHECK_OK(trainer_step(&trainer, 3));
    CHECK_NEAR(trainer_read(&trainer), 3, 0);
    AWAIT(g_str_equal(stats_of(trainer.client, 0).transport, "tcp"));
    CHECK_OK(trainer_step(&trainer, 4));
    CHECK_NEAR(trainer_read(&trainer), 7, 0);
    PsShardStats stats = stats_of(trainer.client, 0);
    CHECK_INT(stats.reconnects + stats.resends + stats.errors, 0);
    trainer_finish(&trainer);
}

NETWORK_TEST(closing_and_connecting_return_during_a_partition)
{
    g_autoptr(PsCluster) cluster = start_apart();
    outage_check_closing(cluster, transports, partition);
}
