#include "client/core/schedule.h"

#include "client/core/deadline.h"
#include "client/core/finite_check.h"
#include "client/core/pause.h"

#define LEAVE_TIMEOUT (2 * SECOND) /* a shard that has not heard by then notices when the lease ends */

static bool is_fence(const PsCall *call)
{
    return call->op == OP_STEP || call->op == OP_BARRIER || call->op == OP_COMPLETE ||
           call->op == OP_CHECKPOINT || call->op == OP_ALTER;
}

/* Whether the call takes its turn among the calls on a variable. */
static bool is_on_variable(const PsCall *call)
{
    return !call->unordered && ops[call->op].on_variable;
}

static bool is_read(const PsCall *call)
{
    return is_on_variable(call) && ops[call->op].reads;
}

/* Whether the shards keep the call's gradient until the trainer's step, which is skipped if any gradient
 * fails. */
static bool is_part_of_step(const PsSchedule *schedule, const PsCall *call)
{
    return ops[call->op].gradient && schedule->is_trainer && schedule->config->rules.mode == MODE_SYNC &&
           !call->variable->on_arrival;
}

static bool is_paused(const PsSchedule *schedule)
{
    return schedule->draining && !schedule->batch_open && !schedule->completing;
}

/* ---- The order ---- */

static void release(PsSchedule *schedule, PsCall *call)
{
    call->state = CALL_RELEASED;
    if (!ops[call->op].mail)
        call->step = call->op == OP_BARRIER ? schedule->barriers + 1 : schedule->step;
    if (ops[call->op].gradient)
        schedule->step_begun |= !call->variable->on_arrival;
    /* A trainer that has never taken a step may never take one, and a drain must not wait for that step. */
    if (ops[call->op].gradient && schedule->config->rules.mode != MODE_SYNC)
        schedule->batch_open = call->step_index > 0;
    if (call->op == OP_STEP) {
        schedule->batch_open = false;
        schedule->step_told = ++schedule->step;
        schedule->step_begun = false;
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
    for (PsLeg *leg = call->legs; leg < call->legs + call->n_legs; leg++) {
        PsLink *link = &schedule->links[leg->link];
        link->stats->calls += leg == call->legs || link->stats != schedule->links[leg[-1].link].stats;
        link_enqueue(link, leg);
    }
}

static bool has_lanes(const PsSchedule *schedule)
{
    return schedule->n_links > schedule->n_shards;
}

static bool has_its_turn(const PsSchedule *schedule, const PsCall *call)
{
    const PsVariable *variable = call->variable;
    if (is_paused(schedule) && !is_read(call))
        return false;
    if (has_lanes(schedule) && (call->op == OP_TUNE || variable->tuning))
        return !variable->n_released;
    return is_read(call) || !variable->n_reads;
}

static void release_held(PsSchedule *schedule, PsVariable *variable)
{
    for (PsCall *call; (call = queue_first(&variable->held)) && has_its_turn(schedule, call);)
        release(schedule, queue_shift(&variable->held));
}

static void admit(PsSchedule *schedule, PsCall *call)
{
    call->state = CALL_ADMITTED;
    if (ops[call->op].on_variable) {
        queue_append(&call->variable->held, &call->turn, call);
        release_held(schedule, call->variable);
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
        if (schedule->links[link].slots.n_orphans)
            return true;
    return false;
}

/* Releases the fence that has come to the front. */
static void release_first_fence(PsSchedule *schedule)
{
    PsCall *first = queue_first(&schedule->ordered);
    if (!first || !is_fence(first) || first->state == CALL_RELEASED || schedule->fatal.status != PS_OK ||
        has_orphans(schedule) || (is_paused(schedule) && (first->op == OP_STEP || first->op == OP_COMPLETE)))
        return;
    if (first->op != OP_STEP && schedule->step > schedule->step_told)
        tell_step(schedule, first);
    release(schedule, first);
    if (first->op == OP_STEP && !has_lanes(schedule))
        admit_after_step(schedule);
}

void schedule_submit(PsSchedule *schedule, PsCall *call)
{
    if (!call->n_legs) { /* an empty tensor, or no ids */
        schedule->report(schedule->object, call, NULL);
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
    release_first_fence(schedule);
}

/* ---- Outcomes ---- */

/* Has the step skipped that a failed gradient belongs to, whether that step has been submitted or not. */
static void skip_step_of(PsSchedule *schedule, const PsVariable *variable, uint64_t step_index)
{
    if (variable->on_arrival)
        return;
    schedule->gradient_failed |= step_index == schedule->step_index;
    QUEUE_EACH (node, &schedule->steps) {
        PsCall *step = node->data;
        step->flags |= step->step_index == step_index ? RECORD_SKIP : 0;
    }
}

void schedule_fail_gradient(PsSchedule *schedule, const PsVariable *variable)
{
    skip_step_of(schedule, variable, schedule->step_index);
}

static void report(PsSchedule *schedule, PsCall *call, const PsError *error)
{
    if (call->reported)
        return;
    call->reported = true;
    schedule->report(schedule->object, call, error);
}

static void finish(PsSchedule *schedule, PsCall *call, const PsError *error)
{
    for (uint32_t i = 0; error && call->state == CALL_RELEASED && i < call->n_legs; i++)
        link_withdraw(&schedule->links[call->legs[i].link], &call->legs[i]);
    if (error && ops[call->op].gradient)
        skip_step_of(schedule, call->variable, call->step_index);
    if (!error && call->op == OP_BARRIER)
        schedule->barriers = call->step;

    if (call->op == OP_STEP && call->state != CALL_RELEASED)
        queue_unlink(&schedule->steps, &call->turn);
    else if (call == queue_first(&schedule->steps))
        admit_after_step(schedule);
    queue_unlink(call->unordered ? &schedule->unordered : &schedule->ordered, &call->node);
    if (is_on_variable(call)) {
        if (call->state == CALL_ADMITTED)
            queue_unlink(&call->variable->held, &call->turn);
        call->variable->n_released -= call->state == CALL_RELEASED;
        call->variable->n_reads -= call->state == CALL_RELEASED && is_read(call);
        release_held(schedule, call->variable);
    }
    report(schedule, call, error);
    call_free(call);
    release_first_fence(schedule);
}

void schedule_abort(PsSchedule *schedule, PsCall *call, const PsError *error)
{
    if (call->op != OP_STEP) {
        finish(schedule, call, error);
        return;
    }
    report(schedule, call, error); /* the step goes on, since some shards may have it already */
    call->deadline = NEVER;
}

static void on_answered(void *object, PsLeg *leg, int64_t job_step, const PsError *error)
{
    PsSchedule *schedule = object;
    PsCall *call = leg->call;
    PsLink *link = &schedule->links[leg->link];
    if (error) {
        g_autofree char *what = call_describe(call), *where = link_describe(link);
        bool in_part =
            is_on_variable(call) && call_can_apply_in_part(call) && !is_part_of_step(schedule, call);
        PsError named;
        error_format(&named, error->status, "%s on %s: %s%s", what, where, error->message,
                     in_part ? "; the call's other blocks or rows may have been applied" : "");
        link->stats->errors++;
        bool broken = error->status == PS_UNAVAILABLE || error->status == PS_INJECTED;
        (broken ? schedule_abort : finish)(schedule, call, &named);
        return;
    }
    /* A straggler goes on from the newest weights that it has seen. */
    bool sync = schedule->is_trainer && schedule->config->rules.mode == MODE_SYNC;
    if (sync && !schedule->step_begun && (is_read(call) || call->op == OP_STEP))
        schedule->step = MAX(schedule->step, job_step);
    if (call->timeout_slides && ops[call->op].data)
        call->deadline = time_after(schedule->transport->ops->now(schedule->transport), call->timeout);
    if (leg_is_done(leg) && --call->n_open == 0)
        finish(schedule, call, NULL);
}

static void fail_all(PsSchedule *schedule)
{
    /* From the back, so that no failure releases a call behind it. */
    while (schedule->ordered.tail)
        finish(schedule, schedule->ordered.tail->data, &schedule->fatal);
    while (schedule->unordered.tail)
        finish(schedule, schedule->unordered.tail->data, &schedule->fatal);
}

/* `cause` is what the other shards are to tell the other trainers, or NULL. */
static void leave(PsSchedule *schedule, const PsError *fatal, const PsError *cause)
{
    if (schedule->fatal.status != PS_OK)
        return;
    schedule->fatal = *fatal;
    schedule->is_trainer = false;
    fail_all(schedule);

    Ps__V1__Leave message = PS__V1__LEAVE__INIT;
    message.cause = cause ? (char *)cause->message : "";
    message.restarted = cause && cause->status == PS_RESTARTED;
    message.stopped = cause && cause->status == PS_STOPPED;
    for (uint32_t link = 0; link < schedule->n_links; link++) {
        if (link >= schedule->n_shards || schedule->links[link].state != LINK_UP) {
            link_stop(&schedule->links[link]);
            continue;
        }
        PsCall *call = call_new_control(OP_LEAVE, link, link + 1, &message);
        call->unordered = call->probed = call->reported = true;
        call->deadline = schedule->transport->ops->now(schedule->transport) + LEAVE_TIMEOUT;
        schedule_submit(schedule, call);
    }
}

void schedule_leave(PsSchedule *schedule, const PsError *fatal)
{
    leave(schedule, fatal, NULL);
}

static void on_failed(void *object, PsLink *link, const PsError *error)
{
    PsError fatal = *error;
    g_autofree char *where = link_describe(link);
    if (error->status != PS_TRAINER_LOST && !g_str_has_prefix(error->message, "shard "))
        error_prefix(&fatal, "%s", where);
    link->stats->errors++;
    leave(object, &fatal, status_is_fatal(error->status) && error->status != PS_EXPELLED ? &fatal : NULL);
}

/* ---- Pausing ---- */

static void follow_drains(PsSchedule *schedule)
{
    bool was_draining = schedule->draining;
    schedule->draining = false;
    for (uint32_t shard = 0; schedule->is_trainer && shard < schedule->n_shards; shard++)
        schedule->draining |= schedule->links[shard].drain != 0;
    for (GList *node = schedule->ordered.head; was_draining && !schedule->draining && node; node = node->next)
        if (is_on_variable(node->data))
            release_held(schedule, ((PsCall *)node->data)->variable);
}

static void tell_pause(PsSchedule *schedule)
{
    Ps__V1__Pause pause = pause_summarize(&schedule->ordered, schedule->step);
    for (uint32_t shard = 0; shard < schedule->n_shards; shard++) {
        PsCall *notice = pause_new_notice(&schedule->links[shard], pause);
        if (notice)
            schedule_submit(schedule, notice);
    }
}

/* ---- Time ---- */

static void check_deadlines(PsSchedule *schedule, GQueue *calls, PsTime now)
{
    QUEUE_EACH (node, calls) {
        PsCall *call = node->data;
        PsError error;
        if (!deadline_check(call, schedule->links, schedule->n_links, now, &error)) {
            schedule->next_due = MIN(schedule->next_due, deadline_next_check(call));
            continue;
        }
        if (call->op == OP_LEAVE)
            link_stop(&schedule->links[call->legs[0].link]);
        schedule_abort(schedule, call, &error);
    }
}

PsTime schedule_advance(PsSchedule *schedule, PsTime now)
{
    if (now >= schedule->next_due) {
        schedule->next_due = NEVER;
        check_deadlines(schedule, &schedule->ordered, now);
        check_deadlines(schedule, &schedule->unordered, now);
    }
    follow_drains(schedule);
    release_first_fence(schedule); /* the last orphan may have been answered, or a pause be over */
    if (is_paused(schedule))
        tell_pause(schedule);
    PsTime due = schedule->next_due;
    bool gone = schedule->fatal.status != PS_OK;
    for (PsLink *link = schedule->links; link < schedule->links + schedule->n_links; link++) {
        if (gone && schedule_is_idle(schedule))
            link_stop(link);
        PsTime link_due =
            link_advance(link, now, !gone && (schedule->is_trainer || !schedule_is_idle(schedule)));
        due = MIN(due, link_due);
    }
    return due;
}

bool schedule_has_backlog(const PsSchedule *schedule)
{
    for (uint32_t link = 0; link < schedule->n_links; link++)
        if (link_has_backlog(&schedule->links[link]))
            return true;
    return false;
}

/* ---- Beginning and end ---- */

static void begin(PsSchedule *schedule, uint64_t identity)
{
    for (uint32_t link = 0; link < schedule->n_links; link++) {
        uint32_t shard = link % schedule->n_shards;
        schedule->callers[shard] = (PsCaller){.shard = shard, .client = identity};
        link_init(&schedule->links[link], schedule->transport, schedule->config, &schedule->callers[shard],
                  link / schedule->n_shards, &schedule->stats[shard],
                  (PsLinkOwner){on_answered, on_failed, schedule});
    }
}

static void end(PsSchedule *schedule)
{
    fail_all(schedule);
    for (uint32_t link = 0; link < schedule->n_links; link++)
        link_clear(&schedule->links[link]);
}

void schedule_init(PsSchedule *schedule, PsTransport *transport, const PsCoreConfig *config,
                   uint64_t identity, PsReport report_call, void *object)
{
    uint32_t n_shards = g_strv_length(config->servers), n_links = n_shards * config->n_lanes;
    *schedule = (PsSchedule){
        .transport = transport,
        .config = config,
        .report = report_call,
        .object = object,
        .n_shards = n_shards,
        .n_links = n_links,
        .links = g_new(PsLink, n_links),
        .callers = g_new(PsCaller, n_shards),
        .stats = g_new(PsShardStats, n_shards),
        .next_due = NEVER,
    };
    for (uint32_t shard = 0; shard < n_shards; shard++)
        schedule->stats[shard] =
            (PsShardStats){.size = sizeof(PsShardStats), .address = config->servers[shard], .transport = ""};
    begin(schedule, identity);
}

void schedule_clear(PsSchedule *schedule)
{
    end(schedule);
    g_free(schedule->links);
    g_free(schedule->callers);
    g_free(schedule->stats);
}

void schedule_restart(PsSchedule *schedule, uint64_t identity)
{
    PsSchedule old = *schedule;
    uint64_t last_sequence =
        0; /* sequence numbers go on, since injected faults tell operations apart by them */
    for (uint32_t link = 0; link < old.n_links; link++)
        last_sequence = MAX(last_sequence, old.links[link].slots.last_sequence);
    end(schedule);
    *schedule = (PsSchedule){
        .transport = old.transport,
        .config = old.config,
        .report = old.report,
        .object = old.object,
        .n_shards = old.n_shards,
        .n_links = old.n_links,
        .links = old.links,
        .callers = old.callers,
        .stats = old.stats,
        .next_due = NEVER,
    };
    begin(schedule, identity);
    for (uint32_t link = 0; link < old.n_links; link++)
        old.links[link].slots.last_sequence = last_sequence;
}
