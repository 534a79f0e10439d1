/* A pass that ages the stamps of a job's rows (epoch.h), a little at each tick. It starts as zeros, and only
 * the thread that ticks uses it. */
#pragma once

#include "server/store/part.h"

typedef struct {
    PsEpoch began;     /* the last pass */
    GPtrArray *parts;  /* that the pass has yet to finish; NULL if none is under way */
    uint32_t position; /* in the last of them */
} PsAging;

bool aging_is_due(const PsAging *aging, const PsStore *store);
/* Takes over the parts. */
void aging_begin(PsAging *aging, const PsStore *store, GPtrArray *parts);
/* Looks at about `effort` rows, if a pass is under way. */
void aging_advance(PsAging *aging, size_t effort);
void aging_clear(PsAging *aging);
