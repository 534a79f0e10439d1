/* Recovery under seeded faults: trainers that choose alike never conflict, a clean stop loses no step,
 * rolling back gives the values of an undisturbed run, and a shard counts every step that it lacks. seeds.h
 * says how to replay a schedule. */
#include <stdio.h>

#include "simulation/recovery/episode.h"
#include "simulation/seeds.h"
#include "support/harness.h"

#define N_SCHEDULES 1000

#define AT(field) offsetof(PsEpisodeCounts, field)

/* A simulation that never met one of these would prove nothing about it. */
static const struct {
    const char *name;
    size_t offset;
} happenings[] = {
    {"checkpoints", AT(checkpoints)},
    {"restores by an operator", AT(restores)},
    {"clean stops", AT(clean_stops)},
    {"trainers that paused for one", AT(pauses)},
    {"crashes of a shard", AT(crashes)},
    {"killed trainers and operators", AT(kills)},
    {"recoveries that rolled back", AT(roll_backs)},
    {"of those, to a stop that all shards had saved", AT(roll_backs_to_stops)},
    {"recoveries that started over, before the first checkpoint", AT(starts_over)},
    {"choices to roll back after a replacement had begun the run", AT(late_roll_backs)},
    {"skipped steps, all counted", AT(skipped_steps)},
    {"shards that ended with the values of an undisturbed run", AT(exact_ends)},
};

TEST(trainers_that_choose_alike_recover_and_every_skipped_step_is_counted)
{
    PsSeeds seeds = seeds_choose(N_SCHEDULES);
    uint64_t totals[G_N_ELEMENTS(happenings)] = {0}, n_dead_ends = 0;
    for (uint32_t seed = seeds.first; seed <= seeds.last; seed++) {
        PsEpisodeCounts counts;
        seeds_blame(seed);
        seeds_note(&seeds, seed, episode_play(seed, seeds.traced, &counts));
        n_dead_ends += counts.dead_ends;
        for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++)
            totals[i] += G_STRUCT_MEMBER(uint64_t, &counts, happenings[i].offset);
    }
    seeds_blame(0);
    seeds_check(&seeds);
    if (seeds.last - seeds.first + 1 < N_SCHEDULES)
        return;
    printf("%10u schedules, of which %" PRIu64 " had no checkpoint to roll back to\n", seeds.last,
           n_dead_ends);
    CHECK(n_dead_ends < seeds.last / 20);
    for (size_t i = 0; i < G_N_ELEMENTS(happenings); i++) {
        printf("%10" PRIu64 " %s\n", totals[i], happenings[i].name);
        CHECK(totals[i] > 0);
    }
}
