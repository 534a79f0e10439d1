/* What one trainer's step costs a shard, counted and not timed, among 16 trainers and among 1,000. The
 * trainers come to each step and barrier one by one, so whatever a message does to those who wait already is
 * done a thousand times. */
#include <stdio.h>

#include "server/frontend/frames/operations.h"
#include "simulation/network.h"
#include "support/harness.h"

enum {
    N_VARIABLES = 8,
    N_STEPS = 3, /* the first is not counted, since trainers are still joining */
};

typedef struct {
    const char *mode;
    PsTime applying; /* as in PsPlan */
} PsCase;

typedef struct {
    PsProcess process;
    PsHost host;
    const char *mode;
    int rank;
    PsVariable *variables[N_VARIABLES];
    float values[N_VARIABLES];
} PsCrowdMember;

/* For each trainer and step. */
typedef struct {
    double wake_ups, retries;
} PsCosts;

static struct {
    bool is_on;
    uint64_t n_pending, wake_ups_before, wake_ups;
    uint32_t n_finished;
} counting;

/* The linker puts this before every attempt at an operation. Each that is pending is followed by a retry. */
typeof(operation_run) real_run __asm__("__real_operation_run"), counted_run __asm__("__wrap_operation_run");

PsStatus counted_run(PsOperation *operation, PsError *error)
{
    PsStatus status = real_run(operation, error);
    counting.n_pending += counting.is_on && status == PS_PENDING;
    return status;
}

static PsStatus take_step(PsCrowdMember *member)
{
    static const float one = 1;
    PsClient *client = member->host.client;
    host_compute(&member->host, SECOND / 2);
    for (size_t i = 0; i < N_VARIABLES; i++)
        TRY(ps_send(member->variables[i], &one, 1, NULL));
    TRY(ps_step(client, NULL));
    for (size_t i = 0; i < N_VARIABLES; i++)
        TRY(ps_get(member->variables[i], &member->values[i], 1, NULL));
    TRY(ps_wait(client));
    host_compute(&member->host, SECOND / 2);
    TRY(ps_barrier(client, NULL));
    return ps_wait(client);
}

static PsStatus train(PsCrowdMember *member)
{
    PsNetwork *network = member->host.network;
    PsSpec spec = PS_SPEC_INIT;
    spec.optimizer = "add";
    for (size_t i = 0; i < N_VARIABLES; i++)
        TRY(ps_declare_dense(member->host.client, (char[]){(char)('a' + i), 0}, &(int64_t){1}, 1, &spec,
                             &member->variables[i]));
    TRY(take_step(member));
    if (!counting.is_on)
        counting.wake_ups_before = network->counts.wake_ups;
    counting.is_on = true;
    for (int step = 1; step < N_STEPS; step++)
        TRY(take_step(member));
    if (++counting.n_finished == network->plan->rules.n_trainers)
        counting.wake_ups = network->counts.wake_ups - counting.wake_ups_before;
    return ps_complete(member->host.client);
}

static void run(void *object)
{
    PsCrowdMember *member = object;
    PsWorld *world = member->host.network->world;
    PsOptions options = host_options(&member->host, member->rank);
    options.mode = member->mode;
    PsError error;
    if (client_new(&options, &member->host.transport, &member->host.client, &error) != PS_OK ||
        client_join(member->host.client, &error) != PS_OK)
        world_fail(world, "rank %d cannot join: %s", member->rank, error.message);
    else if (train(member) != PS_OK)
        world_fail(world, "rank %d: %s", member->rank, ps_error_message());
    ps_close(member->host.client);
}

static PsCosts count_costs(PsCase what, uint32_t n_trainers)
{
    PsWorld world;
    world_init(&world, 1, false);
    PsPlan plan = {
        .n_shards = 1,
        .n_lanes = 1,
        .memory = 1024 * MIB,
        .rules = {.n_trainers = n_trainers, .lease = 30 * SECOND, .join_timeout = 60 * SECOND},
        .resend = true,
        .applying = what.applying,
        .latency = MILLISECOND,
    };
    PsNetwork network;
    network_init(&network, &world, &plan, NULL);
    memset(&counting, 0, sizeof counting);
    PsCrowdMember *members = world_allocate(&world, n_trainers * sizeof *members);
    for (uint32_t rank = 0; rank < n_trainers; rank++) {
        members[rank].mode = what.mode;
        members[rank].rank = (int)rank;
        host_init(&members[rank].host, &network, &members[rank].process);
        process_start(&members[rank].process, &world, world_between(&world, 0, SECOND), run, &members[rank]);
    }
    for (uint32_t n_ended = 0; n_ended < n_trainers && world_fire(&world);)
        while (n_ended < n_trainers && members[n_ended].process.ended)
            n_ended++;

    if (world.failure)
        harness_fail(__FILE__, __LINE__, "%s", world.failure);
    CHECK_INT(counting.n_finished, n_trainers);
    CHECK_INT(network.counts.worker_tasks > 0, what.applying > 0);
    float sum = 0;
    CHECK(network_peek(&network, 0, "a", 0, &sum));
    CHECK_INT((int64_t)sum, N_STEPS * (int64_t)n_trainers);
    network_clear(&network);
    world_clear(&world);

    double n_steps = (double)n_trainers * (N_STEPS - 1);
    PsCosts costs = {.wake_ups = (double)counting.wake_ups / n_steps,
                     .retries = (double)counting.n_pending / n_steps};
    printf("%4u trainers, %s%s: %.2f wake-ups and %.2f retries for each trainer's step\n", n_trainers,
           what.mode, what.applying ? " with workers" : "", costs.wake_ups, costs.retries);
    return costs;
}

/* A trainer waits twice, for the step and for the barrier. So it needs two wake-ups, and one retry for each
 * read and for the barrier. The last to arrive does not wait. */
static void check_costs(PsCase what)
{
    static const uint32_t crowds[] = {16, 1000};
    for (size_t i = 0; i < G_N_ELEMENTS(crowds); i++) {
        PsCosts costs = count_costs(what, crowds[i]);
        CHECK(costs.wake_ups > 1 && costs.wake_ups <= 2.01);
        CHECK(costs.retries > 1 && costs.retries <= N_VARIABLES + 1.01);
    }
}

TEST(a_sync_trainer_is_woken_once_for_each_wait_however_many_others_there_are)
{
    check_costs((PsCase){.mode = "sync"});
}

TEST(that_holds_also_when_the_workers_apply_the_steps)
{
    check_costs((PsCase){.mode = "sync", .applying = 10 * MILLISECOND});
}

TEST(that_holds_also_in_a_stale_run)
{
    check_costs((PsCase){.mode = "stale:0"});
}
