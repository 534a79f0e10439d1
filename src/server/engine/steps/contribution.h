/* What one trainer hands over with a sync step. The run keeps it until the step is applied, also if the
 * trainer leaves meanwhile. */
#pragma once

#include "server/store/gradient.h"

typedef struct {
    uint32_t rank;
    float weight;         /* 0 for a skipped step */
    GPtrArray *gradients; /* of PsGradient */
    GBytes *state;        /* or NULL */
} PsContribution;

/* Takes over the gradients and a reference to the state. */
PsContribution *contribution_new(uint32_t rank, float weight, GPtrArray *gradients, GBytes *state);
void contribution_free(PsContribution *contribution);

/* How many of the gradients are for a variable that has been dropped or altered since. */
size_t contributions_count_void(const GPtrArray *contributions);
/* Applies one step, and adds how many elements overflowed. The contributions are in rank order. If one
 * variable fails, the others are still updated. */
PsStatus contributions_apply(const GPtrArray *contributions, size_t *n_overflowsp, PsError *error);
