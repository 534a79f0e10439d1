/* When a call may leave.
 *
 * - A read is run again after a break, so a write waits until earlier reads of its variable are done.
 * - A *fence* waits until all earlier calls are done. The fences are a step, a barrier, a checkpoint,
 *   a hold and completing. So a step knows whether one of its gradients failed on any shard, and is then
 *   skipped on all.
 * - A step is *early* if it leaves as soon as the writes before it have left, which saves a round trip. That
 *   is allowed if no gradient waits for it, or if the only shard skips it by itself after a refusal.
 * - Calls after a step wait until the step is released. The server keeps their order from there.
 * - An *unordered* call leaves at once, and may overtake a step. So it counts only the steps that are
 *   answered. A shard that heard of a later step first would take it for skipped, and drop its gradients.
 * - A block, or a table's part on a shard, always takes one lane, and other operations take the first. Lanes
 *   overtake each other, so the calls on a variable that takes others wait until the step or tune before them
 *   is done.
 * - While a shard drains, a trainer is *paused*: no further step or write leaves, for any shard. */
#include "client/core/deadline.h"
#include "client/core/finite_check.h"
#include "client/core/schedule_private.h"

static bool is_fence(const PsCall *call)
{
    return call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE ||
           call->op == OP_CHECKPOINT || call->op == OP_HOLD;
}

void order_put_on_links(PsSchedule *schedule, PsCall *call)
{
    call->is_on_links = true;
    for (PsLeg *leg = call->legs; leg < call->legs + call->n_legs; leg++) {
        PsLink *link = schedule->links[leg->link];
        link->stats->calls += leg == call->legs || link->stats != schedule->links[leg[-1].link]->stats;
        link_enqueue(link, leg);
    }
}

/* At most one step is open, since a step is a fence. */
static int64_t steps_before(const PsSchedule *schedule, const PsCall *call)
{
    return call->unordered && schedule->n_open_steps ? schedule->step_told - 1 : schedule->step;
}

static void release(PsSchedule *schedule, PsCall *call)
{
    call->state = CALL_RELEASED;
    if (!ops[call->op].mail)
        call->step = call->op == OP_BARRIER ? schedule->barriers + 1 : steps_before(schedule, call);
    if (ops[call->op].gradient)
        schedule->step_begun |= !call->variable->on_arrival;
    /* A trainer that has never taken a step may never take one, and a drain must not wait for that step. */
    if (ops[call->op].gradient && schedule->config->rules.mode != MODE_SYNC)
        schedule->batch_open = call->step_index > 0;
    if (call->op == OP_STEP) {
        schedule->batch_open = false;
        schedule->step_told = ++schedule->step;
        schedule->step_begun = false;
        schedule->n_open_steps++;
    }
    schedule->completing |= call->op == OP_COMPLETE;
    if (is_on_variable(call)) {
        call->variable->n_released++;
        call->variable->n_reads += is_read(call);
        call->variable->tuning = call->op == OP_TUNE;
    }
    if (!is_part_of_step(schedule, call))
        finite_check_apply(call);
    call->n_open = call->n_legs;
    if (G_UNLIKELY(schedule->resplit.length) && !call->unordered)
        queue_append(&schedule->resplit, &call->resplit_node, call);
    else
        order_put_on_links(schedule, call);
}

static bool has_its_turn(PsSchedule *schedule, const PsCall *call)
{
    const PsVariable *variable = call->variable;
    bool may_overtake = lanes_go_beyond_first(variable->lanes);
    if (is_paused(schedule) && !is_read(call))
        return false;
    if (may_overtake && schedule->n_open_steps) {
        schedule->holds_for_step = true;
        return false;
    }
    if (may_overtake && (call->op == OP_TUNE || variable->tuning))
        return !variable->n_released;
    return is_read(call) || !variable->n_reads;
}

void order_release_held(PsSchedule *schedule, PsVariable *variable)
{
    for (PsCall *call; (call = queue_first(&variable->held)) && has_its_turn(schedule, call);)
        release(schedule, queue_shift(&variable->held));
}

void order_release_all_held(PsSchedule *schedule)
{
    schedule->holds_for_step = false;
    for (GList *node = schedule->ordered.head; node; node = node->next)
        if (is_on_variable(node->data))
            order_release_held(schedule, ((PsCall *)node->data)->variable);
}

static void admit(PsSchedule *schedule, PsCall *call)
{
    call->state = CALL_ADMITTED;
    if (ops[call->op].on_variable) {
        queue_append(&call->variable->held, &call->turn, call);
        order_release_held(schedule, call->variable);
    } else if (!is_fence(call)) {
        release(schedule, call);
    }
}

/* A trainer that joined late or fell behind has skipped to a later step, while some shards may still expect
 * an earlier one from it. A barrier and completing carry no step number, so a read whose answer nobody needs
 * goes ahead of them with the number. */
static void tell_step(PsSchedule *schedule, const PsCall *fence)
{
    uint32_t first = fence->legs[0].link;
    PsCall *call = call_new_control(OP_PROGRESS, first, first + fence->n_legs, NULL);
    call->spans = true;
    call->unordered = call->probed = call->reported = true;
    call->deadline = fence->deadline;
    queue_append(&schedule->unordered, &call->node, call);
    release(schedule, call);
}

/* Lets the calls behind the first step go on. */
static void admit_after_step(PsSchedule *schedule)
{
    PsCall *step = queue_shift(&schedule->steps);
    for (GList *node = step->node.next; node && node->data != queue_first(&schedule->steps);
         node = node->next)
        admit(schedule, node->data);
}

/* Whether an operation of a call that has failed may still arrive, on a lane that a fence would overtake. */
static bool has_orphans(const PsSchedule *schedule)
{
    for (uint32_t link = schedule->n_shards; link < schedule->n_links; link++)
        if (schedule->links[link]->slots.n_orphans)
            return true;
    return false;
}

void order_release_first_fence(PsSchedule *schedule)
{
    PsCall *first = queue_first(&schedule->ordered);
    if (!first || !is_fence(first) || first->state == CALL_RELEASED || schedule->fatal.status != PS_OK ||
        has_orphans(schedule) || (is_paused(schedule) && (first->op == OP_STEP || first->op == OP_COMPLETE)))
        return;
    if (first->op != OP_STEP && schedule->step > schedule->step_told)
        tell_step(schedule, first);
    release(schedule, first);
    if (first->op == OP_STEP)
        admit_after_step(schedule);
}

static bool allows_early_steps(const PsSchedule *schedule)
{
    const PsCoreConfig *config = schedule->config;
    bool allows = config->resend && !has_orphans(schedule) && !is_paused(schedule) &&
                  !schedule->routing.is_leaving && !schedule->resplit.length &&
                  (schedule->n_shards == 1 || config->rules.mode != MODE_SYNC);
    for (uint32_t shard = 0; allows && shard < schedule->n_shards; shard++)
        allows = schedule->shards[shard]->caller.features & FEATURE_EARLY_STEP;
    return allows;
}

/* A gradient that may time out before its step must still be able to have that step skipped. */
static bool lets_step_follow(const PsCall *call, const PsCall *step)
{
    bool lets = is_on_variable(call) && !is_read(call) && call->state == CALL_RELEASED &&
                !lanes_go_beyond_first(call->variable->lanes) && call->timeout >= step->timeout;
    for (uint32_t i = 0; lets && i < call->n_legs; i++)
        lets = call->legs[i].next == call->legs[i].end;
    return lets;
}

bool order_release_early_step(PsSchedule *schedule)
{
    PsCall *step = queue_first(&schedule->steps);
    if (!step || !allows_early_steps(schedule) || !lets_step_follow(queue_first(&schedule->ordered), step))
        return false;
    for (const GList *node = step->node.prev; node; node = node->prev)
        if (!lets_step_follow(node->data, step))
            return false;
    step->flags |= RECORD_EARLY;
    schedule->early_step = step;
    release(schedule, step);
    admit_after_step(schedule);
    return true;
}

void schedule_submit(PsSchedule *schedule, PsCall *call)
{
    if (G_UNLIKELY(call->key || (call->n_shards && call->n_shards != schedule->n_shards)))
        call_split_again(call, schedule->n_shards, NULL);
    if (!call->n_legs) { /* an empty tensor, or no ids */
        bool is_kept = call->group != NULL;
        call->reported = true;
        schedule->report(schedule->object, call, NULL);
        if (!is_kept)
            call_free(call);
        return;
    }
    call->step_index = schedule->step_index;
    schedule->next_due = MIN(schedule->next_due, deadline_next_check(call));
    queue_append(call->unordered ? &schedule->unordered : &schedule->ordered, &call->node, call);
    if (call->unordered) {
        release(schedule, call);
    } else if (call->op == OP_STEP) {
        call->flags |= schedule->gradient_failed ? RECORD_SKIP : 0;
        schedule->gradient_failed = false;
        schedule->step_index++;
        queue_append(&schedule->steps, &call->turn, call);
    } else if (!schedule->steps.length) {
        admit(schedule, call);
    }
    order_release_first_fence(schedule);
}
