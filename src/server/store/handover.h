/* What an altered variable takes over from the old one. A plain value. */
#pragma once

#include "server/store/copy_on_write.h"
#include "server/store/optimizers/optimizer.h"

typedef struct {
    /* For each plane after the values, the old plane that it continues; 0 if it starts afresh. */
    uint8_t sources[MAX_PLANES];
    /* A bit for each plane in which a new column starts from the mean of its row's old ones. Adam's second
     * moments need that: it corrects their bias by the row's count of updates, which goes on. */
    unsigned starts_from_mean;
    bool keeps_updates; /* the counts of updates, on which an optimizer's rates depend */
    float start;        /* what the first state of a column has before its first gradient */
    bool checks_finite; /* the old values may have a NaN or an infinity, and the new ones must not */
    bool moves;         /* rows lie the same in both tables, so they change hands and are not copied */
    bool has_expired;   /* the rows that the old expiry removes are gone already */
    const atomic_bool *is_given_up; /* any thread may set it, and the copying then fails soon */
} PsHandover;

PsHandover handover_plan(const PsTracker *tracker, const PsOptimizer *optimizer, const PsTracker *old_tracker,
                         const PsOptimizer *old_optimizer);

/* Call it after each stretch of copying. It fails if the alteration has been given up. */
PsStatus handover_go_on(const PsHandover *handover, PsError *error);
