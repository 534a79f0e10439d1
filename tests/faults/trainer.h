/* A client with a model that is one number, `w`, to which gradients are added. It is kept in several rows of
 * a table, so that every shard has a part in it. A failure ends the test. */
#pragma once

#include "faults/relay.h"
#include "support/cluster.h"

#define N_COPIES 32
#define SHORT_LEASE 1.0 /* for a trainer that is to be lost; the others keep the default */

typedef struct {
    PsClient *client;
    PsVariable *w;
    float copies[N_COPIES]; /* as last read */
} PsTrainer;

/* Connects, and declares `w`. */
PsTrainer trainer_join(PsOptions options);
/* The same, through one relay for each shard, and over the transports that those relay. */
PsTrainer trainer_join_through(PsOptions options, PsRelay *const *relays, unsigned n_relays);
void trainer_declare(PsTrainer *trainer);
/* Completes and closes. */
void trainer_finish(PsTrainer *trainer);

PsRelay *relay_to(const PsCluster *cluster, unsigned shard, const char *transports);

/* A test that runs once for each transport that crosses the network, which it gets as `transports`. */
#define NETWORK_TEST(name)                    \
    static void name(const char *transports); \
    TEST(name##_over_grpc)                    \
    {                                         \
        name("grpc");                         \
    }                                         \
    TEST(name##_over_tcp)                     \
    {                                         \
        name("tcp");                          \
    }                                         \
    static void name(const char *transports)

/* These wait as ps_wait() does. */
PsStatus trainer_send(PsTrainer *trainer, float gradient);
PsStatus trainer_step(PsTrainer *trainer, float gradient);
PsStatus trainer_fetch(PsTrainer *trainer, double timeout);
/* Fetches, and returns the value. */
float trainer_read(PsTrainer *trainer);

/* A fetch that ps_wait() leaves alone. */
PsFuture *trainer_start_fetch(PsTrainer *trainer);
/* What was last fetched, on which all shards must agree. */
float trainer_value(const PsTrainer *trainer);

/* Waits for a call's outcome, and frees its future. */
PsStatus outcome_of(PsFuture *future);
PsShardStats stats_of(PsClient *client, int shard);

/* A number from `psctl --json status`: the first that has this name in that shard's part. */
int64_t status_number(const PsCluster *cluster, unsigned shard, const char *name);

/* Repeats the check until it holds, for what the product offers no way to wait for. */
#define AWAIT(condition)                                                                                    \
    for (PsTime await_end = g_get_monotonic_time() + 60 * SECOND; !(condition); g_usleep(20 * MILLISECOND)) \
        if (g_get_monotonic_time() > await_end)                                                             \
    FAIL("%s never came true", #condition)
