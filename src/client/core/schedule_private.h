/* What schedule.c and order.c share. */
#pragma once

#include "client/core/schedule.h"

/* Whether the call takes its turn among the calls on a variable. */
static inline bool is_on_variable(const PsCall *call)
{
    return !call->unordered && ops[call->op].on_variable;
}

static inline bool is_read(const PsCall *call)
{
    return is_on_variable(call) && ops[call->op].reads;
}

/* Whether the shards keep the call's gradient until the trainer's step, which is skipped if any gradient
 * fails. */
static inline bool is_part_of_step(const PsSchedule *schedule, const PsCall *call)
{
    return ops[call->op].gradient && schedule->is_trainer && schedule->config->rules.mode == MODE_SYNC &&
           !call->variable->on_arrival;
}

static inline bool is_paused(const PsSchedule *schedule)
{
    return schedule->draining && !schedule->batch_open && !schedule->completing;
}

/* Releases the variable's calls whose turn has come. */
void order_release_held(PsSchedule *schedule, PsVariable *variable);
/* Likewise, for all variables. */
void order_release_all_held(PsSchedule *schedule);
/* Releases the fence that has come to the front. */
void order_release_first_fence(PsSchedule *schedule);
/* Returns whether the next step has been released early. */
bool order_release_early_step(PsSchedule *schedule);
