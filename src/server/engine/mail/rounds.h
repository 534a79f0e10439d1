/* A run's all-reduces, broadcasts and joins that some trainer has yet to read. Each is a numbered *round* of
 * one of two series. The run owns this and says when a round has passed; the job's lock guards it. */
#pragma once

#include "server/engine/mail/collective.h"

typedef enum {
    SERIES_COLLECTIVE,
    SERIES_JOIN,
    N_SERIES,
} PsSeries;

typedef struct PsRounds PsRounds;

PsRounds *rounds_new(PsBudget *budget, PsItems *items);
void rounds_free(PsRounds *rounds);
/* All but the open rounds, which are items of their own and are loaded afterwards. */
void image_rounds(PsImage *image, PsRounds *rounds);
void rounds_load(PsRounds *rounds, PsReplica *replica);

/* As collective_add(). It fails only if the budget has no room for another round. */
PsStatus rounds_add(PsRounds *rounds, PsSeries series, int64_t number, uint32_t rank, const PsTerms *terms,
                    const void *values, PsError *error);
/* All trainers have reached the rounds up to this one. */
void rounds_pass(PsRounds *rounds, PsSeries series, int64_t number);
/* As collective_read(), for a round that has passed. PS_NOT_FOUND, without a message, if all have read it. */
PsStatus rounds_read(PsRounds *rounds, PsSeries series, int64_t number, uint32_t rank, void *values,
                     size_t *sizep, PsError *error);
/* A trainer has left. */
void rounds_forget(PsRounds *rounds, uint32_t rank);
