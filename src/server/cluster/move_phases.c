/* What a shard does in each phase of a move. A phase is a list of *tasks*, each of which is called until it
 * no longer returns PS_PENDING. None blocks for long, since shard 0 has to hear from the shard meanwhile. */
#include "server/cluster/map_file.h"
#include "server/cluster/move_survey.h"
#include "server/cluster/mover_private.h"
#include "server/engine/jobs/placing.h"
#include "server/frontend/meter.h"

#define HASTY_POLL ((PsTime)200) /* while trainers are held */
#define POLL (5 * MILLISECOND)
#define RETRY SECOND /* after the disk has failed */
#define COPY_AGAIN \
    (50 * MILLISECOND) /* if a job takes longer to get to its step, rows are copied meanwhile */
#define MAX_UNYIELDING                                                                   \
    (50 * MILLISECOND)  /* then a pause that a checkpoint is in the way of is called off \
                         */
#define CLEANING_REST 3 /* times as long as dropping strays has just taken */
#define MAX_TASKS 5

typedef PsStatus PsTask(PsMoving *moving, PsError *error);

static PsEngine *engine_of(const PsMoving *moving)
{
    return moving->mover->engine;
}

static PsTime now_of(const PsMoving *moving)
{
    return runtime_now(&moving->client->runtime);
}

static PsMoveStage stage_of(const PsMoving *moving)
{
    UNPACKED(PsMapRecord) record = maps_record(engine_of(moving));
    return record->stage;
}

/* Passes once `check`, which gets each job locked, passes for all. */
static PsStatus check_jobs(PsMoving *moving, PsStatus (*check)(PsJob *job, PsError *error), PsError *error)
{
    g_autoptr(GList) jobs = engine_list_jobs(engine_of(moving));
    for (GList *node = jobs; node; node = node->next) {
        LOCK(job_mutex(node->data));
        if (check(node->data, error) != PS_OK)
            return error_prefix(error, "job '%s'", job_name(node->data));
    }
    return PS_OK;
}

static PsStatus await_standby(PsMoving *moving, PsError *error)
{
    PsEngine *engine = engine_of(moving);
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    if (!moving->standby_cuts) {
        moving->standby_cuts = g_hash_table_new(NULL, NULL);
        HOLD_GATE(&engine->replication);
        for (GList *node = jobs; node; node = node->next)
            g_hash_table_insert(moving->standby_cuts, node->data,
                                GSIZE_TO_POINTER(items_covering_cut(job_items(node->data))));
    }
    bool waits = engine->replication.waits && engine->map.on_standby < engine->map.revision;
    for (GList *node = jobs; node; node = node->next) {
        uint64_t cut = GPOINTER_TO_SIZE(g_hash_table_lookup(moving->standby_cuts, node->data));
        waits |= items_await_cut(job_items(node->data), &engine->replication, cut, NULL, error) != PS_OK;
    }
    if (waits || !replication_serves(&engine->replication))
        return error_set(error, PS_PENDING, "waiting for its standby");
    g_clear_pointer(&moving->standby_cuts, g_hash_table_unref);
    return PS_OK;
}

/* ---- Copying ---- */

static PsStatus check_unaltered(PsJob *job, PsError *error)
{
    return maintenance_keeps_step(job_maintenance(job))
               ? error_set(error, PS_PENDING, "a variable is being altered")
               : PS_OK;
}

/* A move that was undone may have brought sessions that this one brings again. */
static PsStatus make_empty(PsService *service, PsError *error)
{
    TRY(move_outcome_empty_jobs(service->engine, "this shard is being added to others", error));
    LOCK(&service->tick_lock);
    HOLD_GATE(&service->engine->replication);
    client_table_forget_absent(service->clients);
    return PS_OK;
}

static PsStatus join(PsMoving *moving, PsError *error)
{
    PsEngine *engine = engine_of(moving);
    TRY(check_jobs(moving, check_unaltered, error));
    if (move_adds(moving->move, moving->shard))
        TRY(make_empty(moving->mover->service, error));
    UNPACKED(PsMapRecord) record = maps_record(engine);
    TRY(map_file_publish(moving->mover->service->checkpoints, record, error));
    move_receiver_expect(moving->mover->receiver, moving->move);
    if (!move_adds(moving->move, moving->shard))
        moving->giver = move_giver_new(engine, moving->move, moving->client);
    g_info("a move from %u shards to %u begins", move_n_before(moving->move), move_n_after(moving->move));
    return PS_OK;
}

static void count_arrivals(PsMoving *moving)
{
    if (move_takes_from(moving->move, moving->shard))
        return;
    g_autoptr(GPtrArray) tables = placing_list_parts(engine_of(moving), true);
    moving->n_rows = 0;
    for (size_t i = 0; i < tables->len; i++) {
        g_autoptr(PsEntered) table = part_enter_to_read(tables->pdata[i]);
        PsPartStats stats = table ? part_stats(table) : (PsPartStats){0};
        moving->n_rows += move_adds(moving->move, moving->shard) ? stats.rows : stats.strays;
    }
}

static PsStatus give(PsMoving *moving, PsGivingPace pace, PsError *error)
{
    count_arrivals(moving);
    if (!moving->giver)
        return PS_OK;
    PsTime due = NEVER;
    PsStatus status = move_giver_advance(moving->giver, pace, &due, error);
    moving->due = MIN(moving->due, due);
    moving->n_bytes = move_giver_n_bytes(moving->giver);
    return status;
}

/* Calls the pause of the last attempt off. A new shard serves nobody yet. */
static PsStatus resume(PsMoving *moving, PsError *error)
{
    PsEngine *engine = engine_of(moving);
    g_ptr_array_set_size(moving->steps, 0);
    if (!moving->attempt || move_adds(moving->move, moving->shard))
        return PS_OK;
    *error = (PsError){0};
    TRY(placing_place_blocks(engine, move_n_before(moving->move), error));
    move_outcome_set_stage(engine, STAGE(COPYING));
    engine->map.bars_holds = false;
    move_outcome_open(engine);
    return PS_OK;
}

static PsStatus copy(PsMoving *moving, PsError *error)
{
    return give(moving, PACE_LIMITED, error);
}

static PsStatus catch_up(PsMoving *moving, PsError *error)
{
    return give(moving, PACE_FULL, error);
}

/* ---- Checkpoints, on shard 0 ---- */

static PsStatus save_under(PsMoving *moving, const PsMap *map, PsError *error)
{
    if (moving->shard || !checkpoints_settings(moving->mover->service->checkpoints)->directory)
        return PS_OK;
    moving->saver = moving->saver ?: move_saver_start(moving->mover, moving->move, map);
    PsStatus status = move_saver_poll(moving->saver, error);
    if (status != PS_PENDING)
        g_clear_pointer(&moving->saver, move_saver_free);
    return status == PS_PENDING ? (*error = moving->waiting, PS_PENDING) : status;
}

/* So that going back to the disks, after a crash just behind the switch, loses little. */
static PsStatus save_before(PsMoving *moving, PsError *error)
{
    return save_under(moving, moving->move->before, error);
}

/* For what must succeed in the end, such as when a disk has room again. */
static PsStatus try_again(PsMoving *moving, PsStatus status, PsError *error)
{
    if (status == PS_OK || status == PS_PENDING)
        return status;
    if (!g_str_equal(error->message, moving->waiting.message))
        g_warning("the move cannot end, and is tried again: %s", error->message);
    moving->retries_at = now_of(moving) + RETRY;
    return error->status = PS_PENDING;
}

static PsStatus save_after(PsMoving *moving, PsError *error)
{
    PsStatus status = save_under(moving, moving->move->after, error);
    return status == PS_NOT_FOUND ? status : try_again(moving, status, error);
}

/* ---- Pausing ---- */

static PsStatus check_idle(PsJob *job, PsError *error)
{
    if (maintenance_is_idle(job_maintenance(job)))
        return PS_OK;
    return error_set(error, PS_PENDING, "a checkpoint, a restore or an erasure is under way");
}

static PsStatus reserve(PsMoving *moving, PsError *error)
{
    if (!atomic_exchange(&engine_of(moving)->map.bars_holds, true))
        engine_of(moving)->map.has_barred_hold = false;
    PsStatus status = check_jobs(moving, check_idle, error);
    PsError copied;
    if (status == PS_PENDING && copy(moving, &copied) > PS_PENDING)
        return error_pass(error, &copied);
    return status;
}

static PsStatus name_steps(PsMoving *moving, PsError *error)
{
    engine_of(moving)->map.holds_steps = true;
    g_autoptr(GList) jobs = engine_list_jobs(engine_of(moving));
    for (GList *node = jobs; node; node = node->next) {
        LOCK(job_mutex(node->data));
        const PsRun *run = job_run(node->data);
        Ps__V1__JobStep named = PS__V1__JOB_STEP__INIT;
        named.job = (char *)job_name(node->data);
        named.step = stepper_begun_step(job_stepper(node->data));
        if (run && run_info(run)->rules.mode == MODE_SYNC)
            g_ptr_array_add(moving->steps, message_copy(&named));
    }
    return PS_OK;
}

static PsStatus admit_steps(PsMoving *moving, PsError *error)
{
    for (size_t i = 0; i < moving->order->n_steps; i++) {
        PsJob *job = engine_find_job(engine_of(moving), moving->order->steps[i]->job);
        if (job)
            stepper_set_last_admitted(job_stepper(job), moving->order->steps[i]->step);
    }
    stop_announce(&engine_of(moving)->stop);
    return PS_OK;
}

static PsStatus check_at_step(PsJob *job, PsError *error)
{
    PsRun *run = job_run(job);
    PsStepper *stepper = job_stepper(job);
    bool is_behind =
        run && run_info(run)->rules.mode == MODE_SYNC && job_step(job) < stepper_last_admitted(stepper);
    if (!is_behind && !stepper_is_applying(stepper))
        return PS_OK;
    g_autoptr(GString) text = g_string_new(NULL);
    if (is_behind)
        run_describe_mark_wait(run, MARK_STEP, job_step(job) + 1, text);
    return error_set(error, PS_PENDING, "%s", text->len ? text->str : "a step is being applied");
}

static bool has_waited(const PsMoving *moving, PsTime duration)
{
    return now_of(moving) - moving->entered_at > duration;
}

/* The trainer that is awaited may itself be waiting for a checkpoint that has been barred. */
static PsStatus reach_steps(PsMoving *moving, PsError *error)
{
    PsStatus status = check_jobs(moving, check_at_step, error);
    if (moving->attempt >= MAX_YIELDS) {
        engine_of(moving)->map.bars_holds = status == PS_OK;
        return status ?: check_jobs(moving, check_idle, error);
    }
    moving->yields =
        status == PS_PENDING && engine_of(moving)->map.has_barred_hold && has_waited(moving, MAX_UNYIELDING);
    return status;
}

static PsStatus check_undeclared(PsJob *job, PsError *error)
{
    return catalog_await_released(job_catalog(job), NULL) == PS_OK
               ? PS_OK
               : error_set(error, PS_PENDING, "a variable is being declared");
}

/* A declaration begins on shard 0, and ends there first. So the others look only once shard 0 has none. */
static PsStatus end_declarations(PsMoving *moving, PsError *error)
{
    if (moving->shard && moving->phase == MOVE_PHASE(REACH))
        return PS_OK;
    engine_of(moving)->map.bars_declarations = moving->shard == 0;
    return check_jobs(moving, check_undeclared, error);
}

static void stop_operations(PsMoving *moving)
{
    PsEngine *engine = engine_of(moving);
    {
        LOCK(&moving->mover->service->tick_lock);
        engine->map.is_frozen = true;
    }
    maps_set_open(engine, false);
    moving->frozen_at = g_get_monotonic_time();
}

static PsStatus await_operations(const PsMoving *moving, PsError *error)
{
    return meter_has_ended_work(moving->frozen_at)
               ? PS_OK
               : error_set(error, PS_PENDING, "an operation is still running");
}

static PsStatus freeze(PsMoving *moving, PsError *error)
{
    stop_operations(moving);
    move_outcome_set_stage(engine_of(moving), STAGE(FROZEN));
    return PS_OK;
}

static PsStatus check_still(PsJob *job, PsError *error)
{
    TRY(check_idle(job, error) ?: check_undeclared(job, error) ?: check_at_step(job, error));
    catalog_drop_unfinished(job_catalog(job));
    return PS_OK;
}

static PsStatus await_stillness(PsMoving *moving, PsError *error)
{
    TRY(await_operations(moving, error));
    /* Work on the disk needs no hold, so some may have begun since the shard was idle. */
    PsStatus status = check_jobs(moving, check_still, error);
    moving->yields = status == PS_PENDING && has_waited(moving, MAX_UNYIELDING);
    TRY(status);
    moving->catalog = placing_digest(engine_of(moving));
    return move_survey_check_trainers(engine_of(moving), error);
}

static PsStatus make_room_for_blocks(PsMoving *moving, PsError *error)
{
    if (move_takes_from(moving->move, moving->shard))
        return PS_OK;
    *error = (PsError){0};
    return placing_place_blocks(engine_of(moving), move_n_after(moving->move), error);
}

static PsStatus pass_on(PsMoving *moving, PsError *error)
{
    return give(moving, PACE_LAST, error);
}

static PsStatus install(PsMoving *moving, PsError *error)
{
    TRY(move_receiver_install(moving->mover->receiver, error));
    move_receiver_expect(moving->mover->receiver, NULL);
    count_arrivals(moving);
    return PS_OK;
}

/* ---- Switching, and ending ---- */

void moving_let_go(PsMoving *moving)
{
    g_clear_pointer(&moving->giver, move_giver_free);
    move_receiver_expect(moving->mover->receiver, NULL);
    if (moving->saver)
        move_saver_cancel(moving->saver);
    while (moving->saver && move_saver_poll(moving->saver, &(PsError){0}) == PS_PENDING)
        client_sleep(moving->client, POLL);
    g_clear_pointer(&moving->saver, move_saver_free);
}

static PsStatus decide(PsMoving *moving, PsError *error)
{
    PsMoveStage stage = stage_of(moving);
    if (moving->shard && moving->phase == MOVE_PHASE(DECIDE))
        return PS_OK;
    g_clear_pointer(&moving->giver, move_giver_free);
    if (engine_of(moving)->map.is_abandoned)
        return error_set(error, PS_CONFLICT, "it has begun to shut down during the pause");
    if (stage == STAGE(COPYING))
        return error_set(error, PS_CONFLICT, "a standby that lacked the end of the move has taken over");
    if (stage == STAGE(FROZEN))
        move_outcome_decide(engine_of(moving), moving->move, moving->order->origins);
    return PS_OK;
}

/* Shard 0's standby has to know of the decision before anybody else does. */
static PsStatus await_first_standby(PsMoving *moving, PsError *error)
{
    return moving->shard ? PS_OK : await_standby(moving, error);
}

static PsStatus switch_map(PsMoving *moving, PsError *error)
{
    *error = (PsError){0};
    return try_again(moving, move_outcome_switch(moving->mover->service, moving->move, error), error);
}

static PsStatus make_final(PsMoving *moving, PsError *error)
{
    if (stage_of(moving) == STAGE(CLEANING) || (moving->shard && moving->phase == MOVE_PHASE(STORE)))
        return PS_OK;
    return try_again(moving, move_outcome_make_final(moving->mover->service, moving->move, error), error);
}

static PsStatus undo(PsMoving *moving, PsError *error)
{
    moving_let_go(moving);
    if (stage_of(moving) == STAGE(CLEANING))
        return PS_OK;
    if (stage_of(moving) == STAGE(SWITCHED) && !engine_of(moving)->map.is_frozen)
        stop_operations(moving);
    TRY(await_operations(moving, error));
    *error = (PsError){0};
    return try_again(moving, move_outcome_undo(moving->mover->service, moving->move, error), error);
}

static PsStatus clean(PsMoving *moving, PsError *error)
{
    PsTime began = now_of(moving);
    if (began >= moving->cleans_at) {
        moving->cleaning_fault = (PsError){0};
        PsStatus status = placing_drop_strays(engine_of(moving), &moving->cleaning_fault);
        if (status == PS_OK)
            return PS_OK;
        moving->cleans_at =
            now_of(moving) + (status == PS_PENDING ? CLEANING_REST * (now_of(moving) - began) + 1 : SECOND);
    }
    moving->due = MIN(moving->due, moving->cleans_at);
    return error_set(error, PS_PENDING, "%s", moving->cleaning_fault.message);
}

/* A shard may miss the phases in which only shard 0 is waited for, and after the decision any. */
static PsTask *const tasks[][MAX_TASKS + 1] = {
    [MOVE_PHASE(JOIN)] = {join, await_standby},
    [MOVE_PHASE(COPY)] = {resume, copy},
    [MOVE_PHASE(SAVE)] = {save_before},
    [MOVE_PHASE(RESERVE)] = {reserve, catch_up},
    [MOVE_PHASE(NAME)] = {name_steps},
    [MOVE_PHASE(REACH)] = {admit_steps, reach_steps, end_declarations},
    [MOVE_PHASE(FREEZE)] = {end_declarations, freeze, await_stillness, make_room_for_blocks},
    [MOVE_PHASE(PASS)] = {pass_on},
    [MOVE_PHASE(SETTLE)] = {install, await_standby},
    [MOVE_PHASE(DECIDE)] = {decide, await_first_standby},
    [MOVE_PHASE(SWITCH)] = {decide, switch_map},
    [MOVE_PHASE(COMMIT)] = {decide, switch_map, save_after},
    [MOVE_PHASE(STORE)] = {decide, switch_map, make_final, await_first_standby},
    [MOVE_PHASE(FINISH)] = {decide, switch_map, make_final, clean, await_standby},
    [MOVE_PHASE(UNDO)] = {undo, clean, await_standby},
};

/* What goes on beside a phase's tasks, and after them. */
static PsStatus work_aside(PsMoving *moving, PsError *error)
{
    PsMovePhase phase = moving->phase;
    bool is_slow = has_waited(moving, COPY_AGAIN);
    if ((phase == MOVE_PHASE(COPY) && moving->is_done) || phase == MOVE_PHASE(SAVE))
        return copy(moving, error);
    if ((phase == MOVE_PHASE(RESERVE) && moving->is_done) || (phase == MOVE_PHASE(REACH) && is_slow))
        return catch_up(moving, error);
    return phase == MOVE_PHASE(COMMIT) && !engine_of(moving)->map.is_frozen ? clean(moving, error) : PS_OK;
}

void moving_work(PsMoving *moving)
{
    moving->due = NEVER;
    if (moving->failure.status != PS_OK || !moving->phase)
        return;
    PsError error = moving->waiting;
    PsStatus status = now_of(moving) < moving->retries_at ? PS_PENDING : PS_OK;
    for (PsTask *task; status == PS_OK && (task = tasks[moving->phase][moving->n_tasks_done]);)
        moving->n_tasks_done += (status = task(moving, &error)) == PS_OK;
    moving->is_done = status == PS_OK;
    moving->waiting = status == PS_PENDING ? error : (PsError){0};
    bool is_hasty = moving->phase >= MOVE_PHASE(NAME) && moving->phase <= MOVE_PHASE(SWITCH) &&
                    !has_waited(moving, SECOND);
    if (status == PS_PENDING)
        moving->due = MIN(moving->due, now_of(moving) + (is_hasty ? HASTY_POLL : POLL));
    if (status <= PS_PENDING)
        status = work_aside(moving, &error);
    if (status > PS_PENDING)
        moving->failure = error;
}
