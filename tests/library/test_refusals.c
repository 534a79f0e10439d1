/* Settings and arguments that psclient.h rules out, and a system that has no more files to give. */
#include <math.h>
#include <sys/resource.h>

#include "library/team.h"

static PsStatus connect_with(PsOptions options)
{
    PsClient *client = NULL;
    PsStatus status = ps_connect(&options, &client);
    CHECK((status == PS_OK) == (client != NULL));
    if (client)
        leave(client);
    return status;
}

#define CHECK_SETTING(cluster, setting, words)                 \
    do {                                                       \
        PsOptions options = cluster_options(cluster, 0, 2);    \
        options.setting;                                       \
        CHECK_FAILS(connect_with(options), PS_INVALID, words); \
    } while (0)

TEST(options_that_cannot_hold_are_named)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    CHECK_SETTING(cluster, timeout = -2, "PS_TIMEOUT");
    CHECK_SETTING(cluster, lease = NAN, "PS_LEASE");
    CHECK_SETTING(cluster, recovery = (PsRecovery)3, "PS_RECOVERY");
    CHECK_SETTING(cluster, quorum = 3, "a quorum of 3 is more than the 2 trainers");
    CHECK_SETTING(cluster, transports = "rdma", "unknown transport 'rdma'");
    g_autofree char *commas = g_strnfill(4096, ',');
    CHECK_SETTING(cluster, servers = commas, "1 to 4096 addresses");
}

TEST(a_definition_that_cannot_hold_creates_nothing)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsClient *client = team->ps[0];
    PsVariable *variable = NULL;
    CHECK_FAILS(ps_declare_dense(client, "v", NULL, 1, NULL, &variable), PS_INVALID, "the shape is NULL");
    PsSpec spec = PS_SPEC_INIT;
    spec.values = &(float){1};
    CHECK_FAILS(ps_declare_table(client, "v", 1, &spec, &variable), PS_INVALID, "assign its rows");
    spec.dtype = (PsDtype)10;
    CHECK_FAILS(ps_declare_dense(client, "v", NULL, 0, &spec, &variable), PS_INVALID, "unknown dtype 10");
    g_autofree char *endless = g_strnfill(100000, 'x');
    spec = (PsSpec)PS_SPEC_INIT;
    spec.optimizer = endless;
    CHECK_FAILS(ps_declare_dense(client, "v", NULL, 0, &spec, &variable), PS_INVALID,
                "optimizer has at most");
    CHECK_FAILS(ps_open(client, "v", &variable), PS_NOT_FOUND, "'v'");
    CHECK(!variable);
}

TEST(a_call_with_a_bad_argument_fails_at_once_and_at_the_next_wait)
{
    g_autoptr(PsTeam) team = team_start(1, 1, NULL);
    PsClient *client = team->ps[0];
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.state_size = 1;
    CHECK_FAILS(ps_step(client, &options), PS_INVALID, "the state is NULL");
    CHECK_FAILS(ps_wait(client), PS_INVALID, "the state is NULL");
    CHECK_INT(ps_steps(client), 0);

    CHECK_FAILS(ps_checkpoint(client, "two\nlines", NULL), PS_INVALID, "control characters");
    CHECK_FAILS(ps_wait(client), PS_INVALID, "control characters");

    PsBags bags = PS_BAGS_INIT;
    bags.pooling = (PsPooling)2;
    PsVariable *table = declare_table(client, "t", 1, NULL);
    CHECK_FAILS(ps_prefetch_bags(table, &bags, &(float){0}, NULL), PS_INVALID, "unknown pooling 2");
    CHECK_FAILS(ps_wait(client), PS_INVALID, "unknown pooling 2");

    CHECK_FAILS(ps_recover(client, PS_UNDECIDED), PS_INVALID, "PS_CONTINUE or PS_ROLL_BACK");
    CHECK_FAILS(ps_wait_for_peers(client, -2), PS_INVALID, "PS_FOREVER");
}

TEST(a_timeout_names_the_first_of_many_missing_ranks_and_counts_the_rest)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsClient *client = cluster_connect(cluster, 0, 100);
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.timeout = 1;
    CHECK_OK(ps_barrier(client, &options));
    CHECK_FAILS(ps_wait(client), PS_TIMEOUT, "waiting for ranks 1, 2, 3, ");
    CHECK_CONTAINS(ps_error_message(), "15, 16 and 83 more to reach the barrier");
    leave(client);
}

TEST(a_process_without_a_file_to_spare_cannot_connect_until_it_has_some)
{
    g_autoptr(PsCluster) cluster = cluster_start(1, NULL);
    PsOptions options = cluster_options(cluster, 0, 1);
    PsClient *client = NULL;
    struct rlimit old;
    CHECK_INT(getrlimit(RLIMIT_NOFILE, &old), 0);
    CHECK_INT(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, old.rlim_max}), 0);
    PsStatus status = ps_connect(&options, &client);
    setrlimit(RLIMIT_NOFILE, &old);
    CHECK_FAILS(status, PS_EXHAUSTED, "the system refused a file");
    CHECK_OK(connect_with(options));
}
