/* psctl run: local shards and followers on private sockets, and trainers, which all end together.
 *
 * Each trainer leads a session, and psctl adopts its orphans. So a program that a wrapper script has started
 * is signalled and waited for like the script itself. */
#include <glib/gstdio.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "psctl/local_shards.h"
#include "support/daemon.h"

#define GRACE_SECONDS 5 /* between SIGTERM and SIGKILL */
#define MAX_FOLLOWERS 64

static int n_trainers = 1, n_shards = 1, n_followers;
static gboolean has_standbys;
static char *data_directory, *spill_directory;

static const GOptionEntry flags[] = {
    {"trainers", 'n', 0, G_OPTION_ARG_INT, &n_trainers, "How many copies of PROGRAM (1)", "N"},
    {"shards", 's', 0, G_OPTION_ARG_INT, &n_shards, "How many servers (1)", "N"},
    {"standbys", 0, 0, G_OPTION_ARG_NONE, &has_standbys, "Give each shard a standby, and restart what dies"},
    {"followers", 0, 0, G_OPTION_ARG_INT, &n_followers,
     "How many followers, which PS_FOLLOWERS then lists (0)", "N"},
    {"data-dir", 0, 0, G_OPTION_ARG_FILENAME, &data_directory, "Keep the model there, and go on from it",
     "DIR"},
    {"spill-dir", 0, 0, G_OPTION_ARG_FILENAME, &spill_directory, "For the cold rows of tables with a cache",
     "DIR"},
    {NULL},
};

typedef struct {
    char *directory;
    PsLocalShards *shards;
    PsDaemon *followers;
    GPid *trainers; /* their process groups; 0 once empty */
    int n_running;  /* trainers */
    int n_groups;
    sigset_t signals;
} PsCluster;

static PsStatus start_followers(PsCluster *cluster, const char *job, const char *servers, GString *followers,
                                PsError *error)
{
    g_autofree char *spill = spill_directory ? g_strconcat("--spill-dir=", spill_directory, NULL) : NULL;
    for (int i = 0; i < n_followers; i++) {
        g_autofree char *listen = g_strdup_printf("--listen=unix:%s/follower-%d", cluster->directory, i);
        TRY(daemon_start(&cluster->followers[i],
                         (const char *[]){listen, "--follow", servers, "--follow-job", job,
                                          "--log-level=warning", spill, NULL},
                         error));
        g_string_append_printf(followers, "%s%s", i ? "|" : "", cluster->followers[i].address);
    }
    return PS_OK;
}

static void prepare_trainer(void *unused)
{
    child_prepare(NULL);
    setsid(); /* a mere process group would be stopped when it reads from the terminal */
}

static PsStatus start_trainers(PsCluster *cluster, const PsInvocation *invocation, const char *servers,
                               const char *followers, PsError *error)
{
    g_auto(GStrv) environment = g_environ_setenv(g_get_environ(), "PS_SERVERS", servers, true);
    environment = g_environ_setenv(environment, "PS_FOLLOWERS", followers, true);
    environment = g_environ_setenv(environment, "PS_TRAINERS", text_of_double(n_trainers).text, true);
    if (data_directory) /* a run that failed may have left the shards a step apart */
        environment =
            g_environ_setenv(environment, "PS_RECOVERY", variable_or("PS_RECOVERY", "continue"), true);
    if (invocation->options.job)
        environment = g_environ_setenv(environment, "PS_JOB", invocation->options.job, true);
    for (int rank = 0; rank < n_trainers; rank++) {
        environment = g_environ_setenv(environment, "PS_RANK", text_of_double(rank).text, true);
        GSpawnFlags spawn =
            G_SPAWN_DO_NOT_REAP_CHILD | G_SPAWN_SEARCH_PATH | (rank ? 0 : G_SPAWN_CHILD_INHERITS_STDIN);
        g_autoptr(GError) failure = NULL;
        if (!g_spawn_async(NULL, invocation->arguments, environment, spawn, prepare_trainer, NULL,
                           &cluster->trainers[rank], &failure))
            return error_set(error, PS_IO, "%s", failure->message);
        cluster->n_running++;
        cluster->n_groups++;
    }
    return PS_OK;
}

static PsStatus start(PsCluster *cluster, const PsInvocation *invocation, PsError *error)
{
    PsLocalPlan plan = {.n_shards = n_shards,
                        .has_standbys = has_standbys,
                        .sockets = cluster->directory,
                        .data = data_directory,
                        .spill = spill_directory};
    TRY(local_shards_start(&plan, &cluster->shards, error));
    const char *servers = local_shards_servers(cluster->shards);
    g_autoptr(GString) followers = g_string_new(NULL);
    TRY(start_followers(cluster, invocation_job(invocation), servers, followers, error));
    return start_trainers(cluster, invocation, servers, followers->str, error);
}

/* Collects what has ended of a trainer's group. Returns its wait status if it is among those, else 0. */
static int reap_group(PsCluster *cluster, GPid *groupp)
{
    int result = 0, status = 0;
    for (GPid pid; *groupp && (pid = waitpid(-*groupp, &status, WNOHANG));) {
        if (pid == *groupp) {
            cluster->n_running--;
            result = status;
        } else if (pid < 0) {
            cluster->n_groups--;
            *groupp = 0;
        }
    }
    return result;
}

/* Collects the trainers that have ended, and fails for the first that did not exit with 0. */
static PsStatus reap(PsCluster *cluster, PsError *error)
{
    PsStatus result = PS_OK;
    for (int rank = 0; rank < n_trainers; rank++) {
        int status = reap_group(cluster, &cluster->trainers[rank]);
        if (result == PS_OK && WIFSIGNALED(status))
            result =
                error_set(error, PS_TRAINER_LOST, "rank %d was ended by signal %d", rank, WTERMSIG(status));
        else if (result == PS_OK && status)
            result =
                error_set(error, PS_TRAINER_LOST, "rank %d exited with status %d", rank, WEXITSTATUS(status));
    }
    return result;
}

static PsStatus supervise(PsCluster *cluster, PsError *error)
{
    bool elastic = g_strcmp0(g_getenv("PS_ELASTIC"), "1") == 0; /* the others then go on */
    PsStatus result = PS_OK;
    while (cluster->n_running && (result == PS_OK || elastic)) {
        int signal = sigwaitinfo(&cluster->signals, NULL);
        if (signal > 0 && signal != SIGCHLD)
            return error_set(error, PS_CANCELLED, "stopped by signal %d", signal);
        result = reap(cluster, error) ?: result;
        TRY(local_shards_mend(cluster->shards, error));
        for (int i = 0; i < n_followers; i++)
            if (daemon_has_ended(&cluster->followers[i]))
                return error_set(error, PS_UNAVAILABLE, "follower %d ended", i);
    }
    return result;
}

static void signal_trainers(const PsCluster *cluster, int signal)
{
    for (int rank = 0; rank < n_trainers; rank++)
        if (cluster->trainers[rank])
            kill(-cluster->trainers[rank], signal);
}

static void stop_trainers(PsCluster *cluster)
{
    signal_trainers(cluster, SIGCONT);
    signal_trainers(cluster, SIGTERM);
    for (PsError ignored; reap(cluster, &ignored), cluster->n_groups;)
        if (sigtimedwait(&cluster->signals, NULL, &(struct timespec){GRACE_SECONDS}) < 0)
            signal_trainers(cluster, SIGKILL);
}

/* Shards that save stop first, while the trainers can still finish the step that they have begun. */
static PsStatus stop(PsCluster *cluster, PsStatus outcome, PsError *error)
{
    if (!data_directory)
        stop_trainers(cluster);
    PsStatus result =
        local_shards_stop(cluster->shards, outcome == PS_OK || outcome == PS_TRAINER_LOST, error);
    stop_trainers(cluster);
    for (int i = 0; i < n_followers; i++)
        daemon_stop(&cluster->followers[i], SIGKILL); /* it has nothing to save */

    g_autoptr(GDir) left = g_dir_open(cluster->directory, 0, NULL);
    for (const char *name; left && (name = g_dir_read_name(left));) {
        g_autofree char *path = g_build_filename(cluster->directory, name, NULL);
        g_unlink(path);
    }
    g_rmdir(cluster->directory);
    return result;
}

static PsStatus run(PsInvocation *invocation, PsError *error)
{
    if (n_trainers < 1 || n_trainers > MAX_TRAINERS || n_shards < 1 || n_shards > MAX_SHARDS)
        return usage_error(invocation, error, "there are 1 to %d trainers and 1 to %d shards", MAX_TRAINERS,
                           MAX_SHARDS);
    if (n_followers < 0 || n_followers > MAX_FOLLOWERS)
        return usage_error(invocation, error, "there are 0 to %d followers", MAX_FOLLOWERS);
    g_autoptr(GError) failure = NULL;
    g_autofree char *directory = g_dir_make_tmp("psctl-XXXXXX", &failure);
    if (!directory)
        return error_set(error, PS_IO, "%s", failure->message);
    g_autofree PsDaemon *followers = g_new0(PsDaemon, n_followers);
    g_autofree GPid *trainers = g_new0(GPid, n_trainers);
    PsCluster cluster = {.directory = directory, .followers = followers, .trainers = trainers};
    sigemptyset(&cluster.signals);
    for (const int *signal = (const int[]){SIGCHLD, SIGINT, SIGTERM, SIGQUIT, 0}; *signal; signal++)
        sigaddset(&cluster.signals, *signal);
    struct sigaction hangup;
    if (sigaction(SIGHUP, NULL, &hangup) == 0 && hangup.sa_handler != SIG_IGN) /* as nohup has it */
        sigaddset(&cluster.signals, SIGHUP);
    pthread_sigmask(SIG_BLOCK, &cluster.signals, NULL);
    signal(SIGCHLD, SIG_DFL); /* a parent that ignores it passes that on, and no status would be kept */
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    PsStatus status = start(&cluster, invocation, error) ?: supervise(&cluster, error);
    PsError unsaved;
    if (stop(&cluster, status, &unsaved) == PS_OK)
        return status;
    if (status != PS_OK)
        error_prefix(&unsaved, "%s", error->message);
    return error_pass(error, &unsaved);
}

const PsCommand command_run = {
    "run",
    "[-n TRAINERS] [-s SHARDS] [--standbys] [--followers N] [--data-dir DIR] [--spill-dir DIR] -- PROGRAM...",
    "Run trainers against local shards, and end them all together",
    1,
    SIZE_MAX,
    flags,
    run,
    true};
