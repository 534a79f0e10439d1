/* Trainers that send each other messages, calls and tensors, and then join: the real client and server in one
 * thread, on virtual time, under seeded faults. seeds.h says how to replay a schedule. */
#include <stdio.h>

#include "simulation/mail/correspondent.h"
#include "simulation/seeds.h"
#include "support/harness.h"

#define N_SCHEDULES 1500
#define HORIZON (1000 * SECOND)
#define MAX_EVENTS 1000000

typedef struct {
    PsWorld world;
    PsPlan plan;
    PsNetwork network;
    PsScript script;
    PsCorrespondent *ranks[MAX_RANKS];
    size_t n_leftover; /* bytes that the mailboxes were still charged when they were freed */
} PsStage;

static PsStage *current;
static uint64_t seen[N_SIGHTS];

/* A simulation that never met one of these would prove nothing about it. */
static const char *const sights[N_SIGHTS] = {
    [SEEN_MESSAGE] = "messages that arrived",
    [SEEN_CALL] = "handlers that ran",
    [SEEN_TENSOR] = "tensors that were taken",
    [SEEN_LARGE] = "of all those, in blocks",
    [SEEN_WHILE_JOINING] = "of all those, at a trainer in ps_join()",
    [SEEN_RETAKEN] = "tensors taken after a take had failed",
    [SEEN_ROUND] = "checked sums",
    [SEEN_JOIN] = "joins that returned",
    [SEEN_TIMEOUT] = "timeouts",
    [SEEN_CANCEL] = "cancelled calls",
    [SEEN_ABORT] = "PS_ABORTED",
    [SEEN_DEAD_CALLEE] = "calls that failed since their peer was killed",
    [SEEN_RUN_LOST] = "PS_TRAINER_LOST",
    [SEEN_FULL_BOX] = "times that a post found its box full",
    [SEEN_DROP] = "dropped frames",
    [SEEN_DUPLICATE] = "duplicated frames",
    [SEEN_LATE_FRAME] = "frames that came after the next connection",
};

static size_t count_charges(const PsStage *stage)
{
    size_t used = 0;
    for (uint32_t shard = 0; shard < stage->plan.n_shards; shard++)
        used += budget_used(&stage->network.shards[shard]->engine->budget);
    return used;
}

/* The linker puts these two before the mailbox. No client can tell a full box from a slow network, and
 * freeing a mailbox would hide what it had failed to refund. */
typeof(mailbox_free) real_free __asm__("__real_mailbox_free"), weighed_free __asm__("__wrap_mailbox_free");
typeof(mailbox_post) real_post __asm__("__real_mailbox_post"), counted_post __asm__("__wrap_mailbox_post");

PsStatus counted_post(PsMailbox *mailbox, uint64_t mail_id, const PsEnvelope *envelope, PsWaiter *waiter,
                      PsError *error)
{
    PsStatus status = real_post(mailbox, mail_id, envelope, waiter, error);
    seen[SEEN_FULL_BOX] += status == PS_PENDING;
    return status;
}

void weighed_free(PsMailbox *mailbox)
{
    size_t before = current ? count_charges(current) : 0;
    real_free(mailbox);
    if (current)
        current->n_leftover += before - count_charges(current);
}

static bool has_charges(const PsStage *stage)
{
    return count_charges(stage) > 0;
}

static bool has_trainers(const PsStage *stage)
{
    for (int rank = 0; rank < stage->script.n_ranks; rank++)
        if (!stage->ranks[rank]->process.ended)
            return true;
    return false;
}

static bool has_run(const PsStage *stage)
{
    return network_has_run(&stage->network);
}

static void fire(PsStage *stage)
{
    world_fire(&stage->world);
    for (int rank = 0; rank < stage->script.n_ranks; rank++)
        correspondent_staff_pool(stage->ranks[rank]);
}

static void run_while(PsStage *stage, bool (*busy)(const PsStage *stage), const char *what)
{
    PsWorld *world = &stage->world;
    while (!world->failure && busy(stage)) {
        fire(stage);
        if (world->now > HORIZON || world->n_fired > MAX_EVENTS)
            world_fail(world, "a wait without end: %s after %" PRIu64 " events", what, world->n_fired);
    }
}

/* After a failure, the trainers still have to free what they hold. */
static void unwind(PsStage *stage)
{
    for (int rank = 0; rank < stage->script.n_ranks; rank++)
        host_kill(&stage->ranks[rank]->host);
    for (unsigned i = 0; i < MAX_EVENTS && has_trainers(stage); i++)
        fire(stage);
}

/* Returns its failure, or NULL. */
static char *simulate(uint32_t seed, bool traced, uint64_t *digestp)
{
    seeds_blame(seed);
    PsStage stage = {0};
    world_init(&stage.world, seed, traced);
    script_draw(&stage.script, &stage.world, &stage.plan, seen);
    network_init(&stage.network, &stage.world, &stage.plan, NULL);
    for (int rank = 0; rank < stage.script.n_ranks; rank++)
        stage.ranks[rank] = correspondent_start(&stage.script, &stage.network, rank);

    current = &stage;
    run_while(&stage, has_trainers, "trainers are still at work");
    run_while(&stage, has_run, "a run has outlived its trainers");
    run_while(&stage, has_charges, "memory is still charged");
    current = NULL;
    if (stage.n_leftover && !script_has_leftovers(&stage.script))
        world_fail(&stage.world, "the empty mailboxes were charged %zu bytes", stage.n_leftover);
    g_autofree char *rules = rules_describe(&stage.plan.rules);
    char *failure = !stage.world.failure
                        ? NULL
                        : g_strdup_printf("(%u shards of %zu MiB, %s, victim %d, leaver %d) %s",
                                          stage.plan.n_shards, stage.plan.memory / MIB, rules,
                                          stage.script.victim, stage.script.leaver, stage.world.failure);
    *digestp = stage.world.digest;
    seen[SEEN_DROP] += stage.network.counts.drops;
    seen[SEEN_DUPLICATE] += stage.network.counts.duplicates;
    seen[SEEN_LATE_FRAME] += stage.network.counts.late_frames;

    unwind(&stage);
    network_clear(&stage.network);
    world_clear(&stage.world);
    seeds_blame(0);
    return failure;
}

TEST(every_parcel_arrives_once_and_before_any_join_returns_in_every_schedule)
{
    PsSeeds seeds = seeds_choose(N_SCHEDULES);
    uint64_t digest = 0;
    for (uint32_t seed = seeds.first; seed <= seeds.last; seed++)
        seeds_note(&seeds, seed, simulate(seed, seeds.traced, &digest));
    seeds_check(&seeds);
    if (seeds.last - seeds.first + 1 < N_SCHEDULES)
        return;
    printf("%10u schedules\n", seeds.last);
    for (PsSight sight = 0; sight < N_SIGHTS; sight++) {
        printf("%10" PRIu64 " %s\n", seen[sight], sights[sight]);
        CHECK(seen[sight] > 0);
    }
}

TEST(a_seed_gives_the_same_events_again_and_another_seed_others)
{
    uint64_t previous = 0;
    for (uint32_t seed = 1; seed <= 30; seed++) {
        uint64_t first = 0, second = 0;
        g_free(simulate(seed, false, &first));
        g_free(simulate(seed, false, &second));
        CHECK(first == second);
        CHECK(first != previous);
        previous = first;
    }
}
