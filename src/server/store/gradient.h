/* One trainer's gradient for one part, summed while it waits for its sync step, and the update that a step
 * makes of all trainers' gradients for a part. Any thread may ref and unref a gradient. The other functions
 * are for one thread at a time. */
#pragma once

#include "server/store/part.h"

typedef struct PsGradient PsGradient;

PsStatus gradient_new(PsPart *part, PsGradient **gradientp, PsError *error);
PsGradient *gradient_ref(PsGradient *gradient);
void gradient_unref(PsGradient *gradient);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsGradient, gradient_unref)

/* Forgets what was added, so that the buffer can take the next step's gradient. */
void gradient_empty(PsGradient *gradient);
/* Fails if the values, or the rows that applying them would create, do not fit. The trainer's step must then
 * be skipped. `part` is the one that the gradient was made for, or a successor of the same width. */
PsStatus gradient_add(PsGradient *gradient, PsEntered *part, const PsSelection *selection,
                      const float *values, PsError *error);

/* As PsGradientOps.claim. */
float *gradient_claim(PsGradient *gradient, const PsSelection *selection);

/* As PsGradientOps.list. */
void gradient_list(const PsGradient *gradient, PsGradientViewer view, void *object);
/* Takes these ids out of every gradient that waits for the table. No step may be applied meanwhile, and no
 * writer be in the table. */
void gradients_erase(const PsPart *table, const PsIdMap *ids);

/* The part that it is to be applied to, after any alterations. */
PsPart *gradient_part(const PsGradient *gradient);
/* As PsMerge.cost. */
size_t gradient_cost(const PsGradient *gradient);
/* `weight` is the trainer's, which counts only if the variable takes the mean. */
PsTerm gradient_term(PsGradient *gradient, float weight);

/* Fill in the merge's terms and cost first. `total_weight` includes the trainers who sent nothing for this
 * part. A merge that has nothing to do gets no pieces. */
void merge_plan(PsMerge *merge, PsPart *part, float total_weight);
/* After PS_PENDING, call it again when the waiter is woken. Adds how many elements overflowed. */
PsStatus merge_apply(const PsMerge *merge, PsPart *part, uint32_t piece, PsWaiter *waiter,
                     size_t *n_overflowsp, PsError *error);
/* After all its pieces. */
void merge_finish(PsMerge *merge, PsPart *part);
