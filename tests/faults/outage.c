#include "faults/outage.h"

#include <sys/mman.h>

#define LENGTH (8 * MIB) /* more than the sockets and the server's credit hold */
#define SIZE (LENGTH * sizeof(float))
#define DEADLINE 1.0
#define GRACE 8.0 /* for a busy machine; well below the time after which gRPC gives a peer up */

static float *buffer_new(float value)
{
    float *buffer = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(buffer != MAP_FAILED);
    for (size_t i = 0; i < LENGTH; i++)
        buffer[i] = value;
    return buffer;
}

/* From now on, any read or write of it is a crash. */
static void buffer_forbid(float *buffer)
{
    CHECK_INT(mprotect(buffer, SIZE, PROT_NONE), 0);
}

static PsCallOptions with_deadline(PsFuture **futurep)
{
    PsCallOptions options = PS_CALL_OPTIONS_INIT;
    options.timeout = DEADLINE;
    options.future = futurep;
    return options;
}

static double seconds_since(PsTime time)
{
    return time_to_seconds(g_get_monotonic_time() - time);
}

static PsClient *connect_patiently(const PsCluster *cluster, const char *transport)
{
    PsOptions options = cluster_options(cluster, 0, 1);
    options.mode = "async";
    options.lease = 600;
    options.transports = transport;
    PsClient *client = NULL;
    CHECK_OK(ps_connect(&options, &client));
    return client;
}

void outage_check_calls(PsCluster *cluster, const char *transport, PsOutage outage)
{
    PsClient *client = connect_patiently(cluster, transport);
    PsVariable *sent = declare_vector(client, "sent", LENGTH, "add");
    PsVariable *read = declare_vector(client, "read", LENGTH, "add");
    float *ones = buffer_new(1), *values = buffer_new(0);
    /* The connection's windows grow, so that much of the next send gets under way. */
    ps_send(sent, ones, LENGTH, NULL);
    CHECK_OK(ps_wait(client));

    outage(cluster, true);
    PsFuture *futures[4];
    PsCallOptions options[4];
    for (size_t i = 0; i < G_N_ELEMENTS(futures); i++)
        options[i] = with_deadline(&futures[i]);
    PsTime began = g_get_monotonic_time();
    CHECK_OK(ps_get(read, values, LENGTH, &options[0]));
    CHECK_OK(ps_send(sent, ones, LENGTH, &options[1]));
    CHECK_OK(ps_step(client, &options[2]));
    CHECK_OK(ps_barrier(client, &options[3]));
    for (size_t i = 0; i < G_N_ELEMENTS(futures); i++) {
        CHECK_FAILS(outcome_of(futures[i]), PS_TIMEOUT, cluster->addresses[0]);
        CHECK_CONTAINS(ps_error_message(), "the server does not answer");
    }
    buffer_forbid(ones);
    buffer_forbid(values);
    CHECK(seconds_since(began) >= DEADLINE);
    CHECK(seconds_since(began) < DEADLINE + GRACE);
    CHECK_FAILS(ps_wait(client), PS_TIMEOUT, "get 'read'");

    /* This read is answered after everything that was stuck. */
    outage(cluster, false);
    g_autofree float *sums = g_new(float, LENGTH);
    ps_get(sent, sums, LENGTH, NULL);
    CHECK_OK(ps_wait(client));
    for (size_t i = 0; i < LENGTH; i++)
        if (sums[i] != 1 && sums[i] != 2)
            FAIL("after one send and one that timed out, element %zu is %g", i, sums[i]);
    CHECK_OK(ps_complete(client));
    CHECK_INT(status_number(cluster, 0, "step"), 1);
    CHECK_OK(ps_close(client));
    munmap(ones, SIZE);
    munmap(values, SIZE);
}

void outage_check_closing(PsCluster *cluster, const char *transport, PsOutage outage)
{
    PsClient *client = connect_patiently(cluster, transport);
    PsVariable *sent = declare_vector(client, "sent", LENGTH, "add");
    float *ones = buffer_new(1);
    ps_send(sent, ones, LENGTH, NULL);
    CHECK_OK(ps_wait(client));

    outage(cluster, true);
    PsTime began = g_get_monotonic_time();
    PsCallOptions brief = with_deadline(NULL);
    CHECK_OK(ps_send(sent, ones, LENGTH, &brief));
    CHECK_OK(ps_step(client, &brief));
    CHECK_FAILS(ps_close(client), PS_TIMEOUT, "send 'sent'");
    buffer_forbid(ones);
    CHECK(seconds_since(began) < DEADLINE + 2 + GRACE); /* it tries to take its leave for 2 s */

    began = g_get_monotonic_time();
    PsOptions options = cluster_options(cluster, 0, 0);
    options.timeout = DEADLINE;
    CHECK_FAILS(ps_connect(&options, &client), PS_TIMEOUT, cluster->addresses[0]);
    CHECK(seconds_since(began) < DEADLINE + GRACE);

    outage(cluster, false);
    PsTrainer observer = trainer_join(cluster_options(cluster, 0, 0));
    CHECK_NEAR(trainer_read(&observer), 0, 0);
    CHECK_OK(ps_close(observer.client));
    munmap(ones, SIZE);
}
