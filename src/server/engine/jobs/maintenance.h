/* What is being done to a job as a whole, beside training it. One *activity* is under way at a time, and the
 * others wait for it to end. Apart from that, a job that has been emptied is not whole until a *loader* has
 * filled it. Its job owns it and locks it. */
#pragma once

#include "server/base/waiting.h"

typedef struct PsMaintenance PsMaintenance;

typedef enum {
    ACTIVITY_NONE,
    ACTIVITY_HOLDING,   /* a checkpoint is prepared, and holds later steps and declarations back */
    ACTIVITY_DISK,      /* a checkpoint is being saved, committed, verified or removed */
    ACTIVITY_RESTORING, /* a checkpoint is taking the job's place */
    ACTIVITY_EMPTYING,  /* for a restore from a backup */
    ACTIVITY_ALTERING,  /* a variable is changing its part, so no step is applied */
} PsActivity;

typedef enum {
    CONTENTS_WHOLE,
    CONTENTS_LOADING,    /* only the loader may attach */
    CONTENTS_INCOMPLETE, /* the loader gave up half way */
} PsContents;

PsMaintenance *maintenance_new(void);
void maintenance_free(PsMaintenance *maintenance);

/* Returns PS_PENDING, and wakes the waiter when an activity or a loading has ended. */
PsStatus maintenance_await(PsMaintenance *maintenance, PsWaiter *waiter);

/* ---- Activities ---- */

PsActivity maintenance_activity(const PsMaintenance *maintenance);
/* Whether that activity is under way for the checkpoint with this ticket. */
bool maintenance_is(const PsMaintenance *maintenance, PsActivity activity, uint64_t ticket);
/* Whether the activity is one that a thread of the server is at work on. */
bool maintenance_is_working(const PsMaintenance *maintenance);
/* Whether there is neither an activity nor a loader. */
bool maintenance_is_idle(const PsMaintenance *maintenance);

/* Replaces the activity. `ticket` is 0 unless it is a checkpoint's. If the last one kept steps back, call
 * job_advance() afterwards. */
void maintenance_set(PsMaintenance *maintenance, PsActivity activity, uint64_t ticket);

/* For ACTIVITY_HOLDING. The hold lapses unless it is renewed every few seconds. */
void maintenance_hold_at(PsMaintenance *maintenance, int64_t step);
void maintenance_renew_hold(PsMaintenance *maintenance, PsTime now);
bool maintenance_hold_has_lapsed(const PsMaintenance *maintenance, PsTime now);

/* The last step that may be applied now. */
int64_t maintenance_step_limit(const PsMaintenance *maintenance, int64_t job_step);

/* ---- Loading ---- */

PsContents maintenance_contents(const PsMaintenance *maintenance);
/* The address by which the loader knows itself; NULL unless the contents are loading. */
const void *maintenance_loader(const PsMaintenance *maintenance);
void maintenance_begin_loading(PsMaintenance *maintenance, const void *loader);
void maintenance_end_loading(PsMaintenance *maintenance, bool is_whole);
