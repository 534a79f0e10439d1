/* One shard's part of a variable: its definition, its optimizer and its blocks or rows. Counted references;
 * any thread may use it. */
#pragma once

#include "server/store/dense/dense.h"
#include "server/store/table/table.h"

typedef struct PsPart {
    atomic_uint n_refs;
    PsDense *dense; /* one of these two */
    PsTable *table;
    pthread_mutex_t lock; /* guards the optimizer's settings */
    PsOptimizer optimizer;
    PsDefinition definition; /* as declared, with defaults spelled out */
    PsInitializer initializer;
    PsShard shard;
    PsCharge charge;
    PsTracker tracker;
    uint32_t first_saved; /* the epoch of the first snapshot that had it; 0 before */
    atomic_uint n_visitors;
    atomic_bool discarded;
    atomic_bool replaced;             /* it has a successor, or is about to */
    struct PsPart *_Atomic successor; /* a reference */
} PsPart;

PsStatus part_new(const PsDefinition *definition, PsShard shard, PsStore *store, PsPart **partp,
                  PsError *error);
PsPart *part_ref(PsPart *part);
void part_unref(PsPart *part);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsPart, part_unref)

/* A part that is dropped gives its memory back at once, though clients may still refer to it. So whoever
 * touches its values enters it first, and leaves soon. Entering fails once it is discarded. */
PsStatus part_enter(PsPart *part, PsError *error);
void part_leave(PsPart *part);
/* Waits for those inside. No snapshot may have the part. */
void part_discard(PsPart *part);

/* From one dense part, which nobody discards meanwhile, to a new one of its shape. */
PsStatus part_copy_values(PsPart *part, PsPart *old, PsError *error);
/* Shuts everybody out of the old part, copies its values, and discards it. If that fails, it stays. */
PsStatus part_take_over(PsPart *part, PsPart *old, PsError *error);

typedef PsPart PsEntered;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsEntered, part_leave)

static inline PsStatus check_value_size(size_t size, size_t expected, PsError *error)
{
    if (size == expected)
        return PS_OK;
    return error_set(error, PS_INVALID, "%zu bytes of values came where %zu belong", size, expected);
}

/* Fails if a part with an optimizer would get a NaN or an infinity from the batch. */
PsStatus part_check_finite(const PsPart *part, const PsBatch *batch, PsError *error);
/* Checks the batch against the part, and overwrites what it gives. */
PsStatus part_write(PsPart *part, const PsBatch *batch, PsError *error);

/* Fails unless the other definition has the same shape, width, dtype and kind of optimizer. */
PsStatus part_check_same(const PsPart *part, const PsDefinition *other, PsError *error);

/* With the settings as last tuned. */
PsOptimizer part_optimizer(PsPart *part);
void part_set_optimizer(PsPart *part, const PsOptimizer *optimizer);

typedef struct {
    PsDefinition definition; /* with the settings as last tuned */
    PsPartStats stats;
} PsPartInfo;

PsPartStats part_stats(const PsPart *part);
void part_describe(PsPart *part, PsPartInfo *info);
