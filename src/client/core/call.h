/* One call, and how it turns into operations and their answers into values. A call has a *leg* for each link
 * that it takes, and a leg is a range of *units*: blocks, distinct ids, or one message. The schedule owns
 * a call once it is submitted, and the client's lock guards it. */
#pragma once

#include "client/core/bags.h"
#include "client/core/variable.h"
#include "common/wire/frame.h"
#include "common/wire/row_plan.h"

typedef struct PsCall PsCall;
typedef struct PsErrand PsErrand;

typedef struct {
    PsCall *call;
    uint32_t link;             /* for a first lane, the shard */
    uint32_t first, next, end; /* units; those before `next` have been sent */
    GQueue slots;              /* its operations that have no answer yet */
    GList node;                /* in a link's queue, while next < end */
} PsLeg;

typedef enum {
    CALL_FENCED,   /* behind a step that is not under way */
    CALL_ADMITTED, /* waiting for its turn */
    CALL_RELEASED, /* to the links */
} PsCallState;

struct PsCall {
    PsOp op;
    PsVariable *variable; /* or NULL */
    uint32_t number;      /* the records' variable */
    uint32_t index;       /* the index of a control record */
    uint8_t flags;
    int64_t step;
    void *values;
    PsRowPlan *plan;
    PsBagPlan *bags; /* or NULL; `values` then has a row for each bag */
    bool *found;     /* or NULL */
    GBytes *message;
    GBytes **answers; /* the caller's, by shard, for a control operation's answers; or NULL */
    PsReader body;    /* a parcel's, to send in blocks; or only the size of one that arrives in `values` */
    PsErrand *errand; /* that made it, and gets the answer; or NULL */
    const char *what; /* that errand, in words */
    GBytes *answer;
    bool stubborn; /* it is resent also if resends are off */
    bool lazy;     /* it waits a moment for another call with which to share a frame */
    size_t weight; /* what it counts against the bound on queued bytes */

    PsTime timeout, deadline;
    bool
        patient; /* its timeout counts from the last sign of progress on the shards that have yet to answer */
    PsFuture *future; /* NULL unless somebody asked for it, or for a callback */
    bool counted;     /* by ps_wait() */

    /* The schedule's. */
    bool loose; /* it neither waits for other calls nor holds them up */
    bool probed, reported;
    PsTime watched_at; /* when a patient call last asked for signs of progress */
    PsCallState state;
    uint64_t epoch; /* how many steps were submitted before it */
    GList node, turn;
    uint32_t n_open; /* legs */

    uint32_t n_legs;
    PsLeg legs[];
};

PsCall *call_new_dense(PsOp op, PsVariable *variable, void *values);
/* Takes over the plan. */
PsCall *call_new_rows(PsOp op, PsVariable *variable, PsRowPlan *plan, void *rows);
/* For the shards from `first` up to `end`. `message` is a protobuf message, or NULL. */
PsCall *call_new_control(PsOp op, uint32_t first, uint32_t end, const void *message);
/* For the blocks of a parcel's body, of `body.size` bytes. */
PsCall *call_new_blocks(PsOp op, uint32_t shard, PsReader body, void *values);
/* It has succeeded, so what was waiting for all answers can go to the caller. */
void call_deliver(const PsCall *call);
void call_free(PsCall *call);

/* "send 'w'" or "step". */
char *call_describe(const PsCall *call);

static inline bool leg_is_done(const PsLeg *leg)
{
    return leg->next == leg->end && !leg->slots.length;
}

/* How many units one operation takes at most, and how many the leg's next does. */
uint32_t call_units_per_operation(const PsCall *call);
uint32_t leg_next_count(const PsLeg *leg);
/* Adds the operation for these units. `record` comes with its slot and sequence number, and gets the rest. */
void leg_encode(const PsLeg *leg, uint32_t first, uint32_t count, PsRecord *record, PsFrameWriter *out);
/* Takes that operation's answer. */
PsStatus leg_decode(const PsLeg *leg, uint32_t first, uint32_t count, PsReader payload, PsError *error);
