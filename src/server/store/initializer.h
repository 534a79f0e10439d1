/* Initial values: a pure function of (seed, name, position), the same on every machine and for any number of
 * shards. docs/optimizers.md specifies it. A plain value that does not change. */
#pragma once

#include "server/store/spec.h"

typedef struct {
    const struct PsInitializerKind *kind;
    double settings[MAX_SETTINGS];
    uint64_t key; /* from the seed and the name */
    PsDtype dtype;
} PsInitializer;

/* Reads the definition's initializer, and spells it out there in full. */
PsStatus initializer_init(PsInitializer *initializer, PsDefinition *definition, PsError *error);

/* The bits from which a row's or a block's random numbers are drawn. */
static inline uint64_t initializer_stream(const PsInitializer *initializer, int64_t id)
{
    return hash_mix(initializer->key ^ hash_mix((uint64_t)id));
}

/* Writes the first `count` elements of a row, or of a block, whose number is then the id. */
void initializer_fill(const PsInitializer *initializer, int64_t id, void *values, size_t count);
