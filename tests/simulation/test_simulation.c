/* The real client and server in one thread, on virtual time, under seeded faults. seeds.h says how to replay
 * a schedule. */
#include <stdio.h>

#include "simulation/seeds.h"
#include "simulation/simulation.h"
#include "support/harness.h"

#ifdef __SANITIZE_ADDRESS__
#define N_SCHEDULES 1000
#else
#define N_SCHEDULES REPEATS(10000)
#endif

static PsVerdict run_seed(uint32_t seed, bool traced)
{
    seeds_blame(seed);
    PsVerdict verdict = simulate(seed, traced);
    seeds_blame(0);
    return verdict;
}

/* A simulation that never met one of these would prove nothing about it. */
static const struct {
    const char *name;
    size_t offset;
} happenings[] = {
    {"events", offsetof(PsVerdict, n_events)},
    {"acknowledged sends", offsetof(PsVerdict, ledger.sends)},
    {"checked reads", offsetof(PsVerdict, ledger.reads)},
    {"dropped frames", offsetof(PsVerdict, network.drops)},
    {"duplicated frames", offsetof(PsVerdict, network.duplicates)},
    {"frames that came after the next connection", offsetof(PsVerdict, network.late_frames)},
    {"frames that another lane overtook", offsetof(PsVerdict, network.overtaken_frames)},
    {"turns of the workers that apply a step", offsetof(PsVerdict, network.worker_tasks)},
    {"timeouts", offsetof(PsVerdict, ledger.timeouts)},
    {"cancelled calls", offsetof(PsVerdict, ledger.cancels)},
    {"steps too late for a quorum", offsetof(PsVerdict, ledger.dropped_batches)},
    {"killed trainers", offsetof(PsVerdict, n_kills)},
    {"deaths between two shards of a step", offsetof(PsVerdict, network.split_steps)},
    {"PS_TRAINER_LOST", offsetof(PsVerdict, ledger.lost)},
    {"PS_EXPELLED", offsetof(PsVerdict, ledger.expelled)},
    {"PS_RESTARTED", offsetof(PsVerdict, ledger.restarted)},
    {"trainers that completed", offsetof(PsVerdict, n_completions)},
    {"of those, after a recovery or a late launch", offsetof(PsVerdict, n_comebacks)},
};

TEST(every_promise_holds_after_every_event_of_every_schedule)
{
    PsSeeds seeds = seeds_choose(N_SCHEDULES);
    uint64_t totals[G_N_ELEMENTS(happenings)] = {0};
    for (uint32_t seed = seeds.first; seed <= seeds.last; seed++) {
        PsVerdict verdict = run_seed(seed, seeds.traced);
        seeds_note(&seeds, seed, verdict.failure);
        for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++)
            totals[i] += G_STRUCT_MEMBER(uint64_t, &verdict, happenings[i].offset);
    }
    seeds_check(&seeds);
    if (seeds.last - seeds.first + 1 < N_SCHEDULES)
        return;
    printf("%10u schedules\n", seeds.last);
    for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++) {
        printf("%10" PRIu64 " %s\n", totals[i], happenings[i].name);
        CHECK(totals[i] > 0);
    }
}

TEST(a_seed_gives_the_same_events_again_and_another_seed_others)
{
    uint64_t previous = 0;
    for (uint32_t seed = 1; seed <= 50; seed++) {
        PsVerdict first = run_seed(seed, false), second = run_seed(seed, false);
        g_free(first.failure);
        g_free(second.failure);
        CHECK(first.digest == second.digest);
        CHECK(first.digest != previous);
        previous = first.digest;
    }
}
