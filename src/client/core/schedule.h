/* A client's calls from submission to outcome: their order, their step numbers and their deadlines. A state
 * machine that is handed events and the time. The client owns it and locks it.
 *
 * The order
 *   - A read is run again after a break, so a write waits until earlier reads of its variable are done.
 *   - A step, a barrier, a checkpoint, altering and completing wait until all earlier calls are done. So a
 * step knows whether one of its gradients failed on any shard, and is then skipped on all.
 *   - Calls after a step wait until it is under way. The server keeps their order from there.
 *   - A block, or a table's part on a shard, always takes one lane, and other operations take the first.
 *     Lanes overtake each other, so with several, calls wait until the step or tune before them is done.
 *   - While a shard drains, a trainer is *paused*: no further step or write leaves, for any shard. */
#pragma once

#include "client/core/link.h"

typedef struct {
    PsTransport *transport;
    const PsConfig *config;
    /* Called once for each call, which is freed afterwards. `error` is NULL on success. It must not call
     * back. */
    void (*report)(void *object, PsCall *call, const PsError *error);
    void *object;

    uint32_t n_shards, n_links;
    PsLink *links;     /* every shard's first lane, then every shard's second, and so on */
    PsCaller *callers; /* these two are by shard */
    PsShardStats *stats;

    GQueue ordered, loose; /* the calls, as they were submitted */
    GQueue fences;         /* the steps that later calls wait for */
    PsTime next_due;

    bool is_trainer;
    int64_t step;      /* behind this trainer */
    int64_t step_told; /* to every shard, by its last step */
    bool step_begun;   /* a gradient of the next has left, so its number is fixed */
    int64_t barriers;
    uint64_t epoch;  /* steps submitted */
    bool spoiled;    /* a gradient has failed since the last of them */
    bool draining;   /* some shard is */
    bool batch_open; /* outside a sync run: gradients have been applied that a step has yet to follow */
    bool completing; /* some shard may have heard that this trainer completes, so the others must too */

    PsError fate; /* once this is set, every call fails with it */
} PsSchedule;

void schedule_init(PsSchedule *schedule, PsTransport *transport, const PsConfig *config,
                   void (*report)(void *object, PsCall *call, const PsError *error), void *object);
/* After schedule_leave(). */
void schedule_clear(PsSchedule *schedule);
/* Likewise. It starts again as a client that the servers have never seen. */
void schedule_restart(PsSchedule *schedule);

/* Takes over the call, whose deadline is set. The schedule must have no fate. */
void schedule_submit(PsSchedule *schedule, PsCall *call);
/* Ends a call early. */
void schedule_abort(PsSchedule *schedule, PsCall *call, const PsError *error);
/* A gradient was refused before it became a call. */
void schedule_spoil(PsSchedule *schedule, const PsVariable *variable);

/* Sets the fate, fails all calls with it and takes leave of the shards. */
void schedule_leave(PsSchedule *schedule, const PsError *fate);

static inline bool schedule_is_idle(const PsSchedule *schedule)
{
    return !schedule->ordered.length && !schedule->loose.length;
}

/* Whether the shards have gradients of this trainer that its next step would apply. */
static inline bool schedule_holds_gradients(const PsSchedule *schedule)
{
    return schedule->is_trainer && schedule->config->rules.mode == MODE_SYNC && schedule->step_begun &&
           !schedule->spoiled;
}

/* Shortly before its deadline, a call asks the servers what they are waiting for. */
static inline PsTime schedule_probe_time(PsTime deadline, PsTime timeout)
{
    return deadline >= NEVER ? deadline : deadline - MIN(timeout / 2, 250 * MILLISECOND);
}

/* Ends the calls that are overdue and sends what can be sent. Returns when it next needs to. */
PsTime schedule_advance(PsSchedule *schedule, PsTime now);
bool schedule_has_backlog(const PsSchedule *schedule);
