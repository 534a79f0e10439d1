/* The arithmetic of one sync step: the trainers' contributions, merged and applied to every variable. The
 * stepper owns it. It takes no lock of the engine. */
#pragma once

#include "server/base/thread_pool.h"
#include "server/engine/steps/gradient_set.h"

/* What one trainer hands over with a sync step. The run keeps it until the step is applied, also if the
 * trainer leaves meanwhile. */
typedef struct {
    uint32_t rank;
    float weight; /* 0 for a skipped step */
    PsGradientSet *set;
    GBytes *state; /* or NULL */
} PsContribution;

/* Takes over the set, and takes a reference to the state. */
PsContribution *contribution_new(uint32_t rank, float weight, PsGradientSet *set, GBytes *state);
void contribution_free(PsContribution *contribution);

typedef struct PsUpdate PsUpdate;

typedef struct {
    PsError failure; /* if one variable fails, the others are still updated */
    size_t n_overflows;
    size_t n_void; /* gradients for a variable that has been dropped since, or has lost its optimizer */
} PsUpdateResult;

/* The contributions are in rank order, and outlive the update, which empties their lists of gradients. */
PsUpdate *update_new(const GPtrArray *contributions, PsThreadPool *workers, void (*done)(void *object),
                     void *object);
void update_free(PsUpdate *update);

/* Applies it on this thread if it costs at most so much, and returns PS_OK. Otherwise, or if it has to wait
 * for the storage, it returns PS_PENDING, and a worker finishes it and calls `done`. */
PsStatus update_apply(PsUpdate *update, size_t max_cost);
const PsUpdateResult *update_result(const PsUpdate *update);
