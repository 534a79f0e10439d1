/* What an inspection has found out about some of a table's rows. A shard fills one for each page, and the
 * client adds those up. It is too large for the stack; start from all zeros. */
#pragma once

#include "common/base/distribution.h"

typedef struct {
    uint64_t n_rows;
    size_t n_top;
    int64_t top_ids[PS_MAX_TOP]; /* the most updated first, and among equals the lowest id */
    uint32_t top_updates[PS_MAX_TOP];
    PsDistribution ages, norms;
} PsSurvey;

/* Puts the row among the top ones, if it belongs there. */
static inline void survey_rank(PsSurvey *survey, int64_t id, uint32_t n_updates)
{
    size_t at = survey->n_top;
    while (at && (n_updates > survey->top_updates[at - 1] ||
                  (n_updates == survey->top_updates[at - 1] && id < survey->top_ids[at - 1])))
        at--;
    if (at == PS_MAX_TOP || !n_updates)
        return;
    survey->n_top = MIN(survey->n_top + 1, PS_MAX_TOP);
    for (size_t i = survey->n_top - 1; i > at; i--) {
        survey->top_ids[i] = survey->top_ids[i - 1];
        survey->top_updates[i] = survey->top_updates[i - 1];
    }
    survey->top_ids[at] = id;
    survey->top_updates[at] = n_updates;
}
