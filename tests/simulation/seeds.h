/* Which schedules a simulation runs, and how to replay one that fails or crashes.
 *
 *   SIMULATION_SEED=17           replays that schedule alone, and prints its events
 *   SIMULATION_SCHEDULES=100000  runs so many seeds
 *   SIMULATION_FIRST=100001      begins at that seed, and not at 1 */
#pragma once

#include "common/base/base.h"

typedef struct {
    uint32_t first, last;
    bool traced;
    unsigned n_failures;
} PsSeeds;

PsSeeds seeds_choose(uint32_t n_schedules);
/* A crash names this seed, unless it is 0. */
void seeds_blame(uint32_t seed);
/* Takes over `failure`, which is NULL if the schedule passed. */
void seeds_note(PsSeeds *seeds, uint32_t seed, char *failure);
/* Ends the test if a schedule has failed. */
void seeds_check(const PsSeeds *seeds);
