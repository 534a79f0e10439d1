/* One trainer's gradient for one part, summed while it waits for its step. The memory is kept from step to
 * step, and a dense part's is reserved up front. Counted references; one thread at a time uses the rest. */
#pragma once

#include "common/base/id_map.h"
#include "server/store/part.h"

typedef struct {
    atomic_uint n_refs;
    PsPart *part;
    PsCharge charge;
    float *values; /* by place, or by the number of the id */
    bool *sent;    /* by place */
    PsIdMap ids;
    size_t n_checked; /* how many ids it had when the table last had room for them all */
} PsGradient;

PsStatus gradient_new(PsPart *part, PsGradient **gradientp, PsError *error);
PsGradient *gradient_ref(PsGradient *gradient);
void gradient_unref(PsGradient *gradient);

void gradient_empty(PsGradient *gradient);
void gradient_add_block(PsGradient *gradient, uint32_t place, const float *values);
/* Fails if the gradient, or the rows that applying it would create, do not fit. The step is then spoiled. */
PsStatus gradient_add_rows(PsGradient *gradient, const int64_t *ids, size_t n_ids, const float *rows,
                           PsError *error);

typedef struct {
    PsGradient *gradient;
    float weight;
} PsTerm;

/* Updates the part, once, with the terms' sum or mean, taken in their order. It spoils their gradients.
 * `total_weight` includes the trainers who sent nothing for this part. */
PsStatus gradient_apply(const PsTerm *terms, size_t n_terms, float total_weight, size_t *n_overflowsp,
                        PsError *error);
