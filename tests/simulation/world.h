/* Virtual time, chance and the verdict of one schedule. Events fire one at a time, in the order of their
 * times and then of their making, so a seed decides everything. There is only one thread. */
#pragma once

#include "common/base/base.h"

typedef void (*PsAction)(void *object);

typedef struct {
    PsTime now;
    GRand *dice;
    GSequence *events;
    uint64_t n_made, n_fired;
    uint64_t digest;   /* of all that has happened */
    GPtrArray *memory; /* freed with the world */
    bool traced;
    char *failure; /* the first */
} PsWorld;

void world_init(PsWorld *world, uint32_t seed, bool traced);
void world_clear(PsWorld *world);

/* Zeroed memory that lasts as long as the world, so that no event outlives its object. */
void *world_allocate(PsWorld *world, size_t size);

void world_at(PsWorld *world, PsTime time, PsAction action, void *object);
/* Returns false if there is no event left. */
bool world_fire(PsWorld *world);

/* From `low` to `high`, both included. */
int64_t world_between(PsWorld *world, int64_t low, int64_t high);
bool world_chance(PsWorld *world, unsigned percent);

void world_trace(PsWorld *world, const char *format, ...) G_GNUC_PRINTF(2, 3);
void world_fail(PsWorld *world, const char *format, ...) G_GNUC_PRINTF(2, 3);
