#include "server/engine/sessions/trainer.h"

struct PsTrainer {
    PsJob *job;
    PsLease *lease;
    uint32_t rank;
    uint64_t run_serial;
    PsRules rules;
    bool has_completed, awaits_all;

    int64_t step;
    int64_t readable_step; /* a read after at most this many steps need not wait */
    int64_t job_step;
    int64_t barriers;
    int64_t first_rounds[N_SERIES]; /* that the run had passed when it joined */

    /* The gradients of its next step. */
    uint64_t batch; /* counts from 1 */
    PsGradientSet *sent;
    /* The last two steps that have lost a gradient, or -1. One step may still wait while the gradients of the
     * next are coming. */
    int64_t spoiled[2];
};

static void touch(const PsTrainer *trainer)
{
    item_touch(&trainer->lease->item, TRAINER_IMAGE);
}

PsTrainer *trainer_new(PsJob *job, PsLease *lease, uint32_t rank)
{
    const PsRun *run = job_run(job);
    const PsRules *rules = &run_info(run)->rules;
    int64_t step = run_member(run, rank)->marks[MARK_STEP];
    PsTrainer *trainer = g_new(PsTrainer, 1);
    *trainer = (PsTrainer){
        .job = job,
        .lease = lease,
        .rank = rank,
        .run_serial = run_info(run)->serial,
        .rules = *rules,
        .step = rules->mode == MODE_SYNC ? MAX(step, job_step(job)) : step,
        .job_step = job_step(job),
        .barriers = run_passed(run, MARK_BARRIER),
        .first_rounds = {run_passed(run, MARK_COLLECTIVE), run_passed(run, MARK_JOIN)},
        .batch = 1,
        .sent = gradient_set_new(0, lease->item.id),
        .spoiled = {-1, -1},
    };
    touch(trainer);
    return trainer;
}

void trainer_free(PsTrainer *trainer)
{
    gradient_set_free(trainer->sent);
    g_free(trainer);
}

static void image_trainer(PsImage *image, PsTrainer *trainer, uint64_t *setp)
{
    IMAGE_BELOW(image, trainer->rank, MAX_TRAINERS);
    IMAGE_NUMBER(image, trainer->run_serial);
    image_rules(image, &trainer->rules);
    IMAGE_NUMBER(image, trainer->has_completed);
    IMAGE_STEP(image, trainer->step);
    IMAGE_STEP(image, trainer->barriers);
    for (PsSeries series = 0; series < N_SERIES; series++)
        IMAGE_STEP(image, trainer->first_rounds[series]);
    IMAGE_NUMBER(image, trainer->spoiled[0]);
    IMAGE_NUMBER(image, trainer->spoiled[1]);
    IMAGE_NUMBER(image, *setp);
}

void trainer_save(PsTrainer *trainer, PsImage *image)
{
    if (image_number(image, trainer != NULL, true) && trainer)
        image_trainer(image, trainer, &trainer->sent->item.id);
}

PsTrainer *trainer_load(PsJob *job, PsLease *lease, PsImage image, PsReplica *replica)
{
    if (!image_number(&image, 0, true))
        return NULL;
    PsTrainer *trainer = g_new(PsTrainer, 1);
    *trainer = (PsTrainer){.job = job, .lease = lease, .job_step = job_step(job), .batch = 1};
    uint64_t set = 0;
    image_trainer(&image, trainer, &set);
    bool is_active = trainer_is_active(trainer);
    if (is_active && !(trainer_run(trainer) && run_restore_lease(job_run(job), trainer->rank, lease))) {
        replica_spoil(replica);
        trainer->has_completed = true;
    }
    trainer->sent = gradient_set_expect(replica, is_active ? set : 0, lease->item.id);
    return trainer;
}

bool trainer_fills(const PsTrainer *trainer, const PsGradientSet *set, uint64_t *batchp)
{
    *batchp = trainer->batch;
    return trainer->sent == set;
}

uint32_t trainer_rank(const PsTrainer *trainer)
{
    return trainer->rank;
}

PsMode trainer_mode(const PsTrainer *trainer)
{
    return trainer->rules.mode;
}

bool trainer_has_completed(const PsTrainer *trainer)
{
    return trainer->has_completed;
}

bool trainer_is_active(const PsTrainer *trainer)
{
    return !trainer->has_completed && !trainer->lease->is_revoked;
}

PsStatus trainer_check_active(const PsTrainer *trainer, PsError *error)
{
    TRY(lease_check(trainer->lease, error));
    return trainer->has_completed ? error_set(error, PS_MISUSE, "this trainer has completed") : PS_OK;
}

int64_t trainer_steps(const PsTrainer *trainer)
{
    return trainer->step;
}

int64_t trainer_barriers(const PsTrainer *trainer)
{
    return trainer->barriers;
}

int64_t trainer_round(const PsTrainer *trainer, PsSeries series, int64_t number)
{
    return trainer->first_rounds[series] + number;
}

int64_t trainer_job_step(const PsTrainer *trainer)
{
    return trainer->job_step;
}

void trainer_note_job_step(PsTrainer *trainer)
{
    trainer->job_step = job_step(trainer->job);
}

bool trainer_awaits_all(const PsTrainer *trainer)
{
    return trainer->awaits_all;
}

void trainer_note_awaiting_all(PsTrainer *trainer)
{
    trainer->awaits_all = true;
}

PsRun *trainer_run(const PsTrainer *trainer)
{
    PsRun *run = job_run(trainer->job);
    return run && run_info(run)->serial == trainer->run_serial ? run : NULL;
}

/* ---- The gradients of the next step ---- */

static void count_dropped(const PsTrainer *trainer, size_t n_gradients)
{
    if (n_gradients)
        stepper_counts(job_stepper(trainer->job))->n_dropped += n_gradients;
}

/* session_watch() sees the end of the wait. */
PsStatus trainer_await_admission(PsTrainer *trainer, int64_t step, PsAttempt *attempt)
{
    return stepper_admit(job_stepper(trainer->job), step + 1) ? PS_OK
                                                              : attempt_awaits_server(attempt, PS_PENDING);
}

bool trainer_enlist(PsTrainer *trainer, int64_t step, PsGradient *gradient, uint64_t *batchp)
{
    if (step < trainer->step) {
        count_dropped(trainer, 1);
        return false;
    }
    if (*batchp != trainer->batch) {
        *batchp = trainer->batch;
        if (!trainer->sent->gradients->len)
            touch(trainer);
        gradient_set_add(trainer->sent, job_items(trainer->job), gradient);
    }
    return true;
}

void trainer_note_values(PsTrainer *trainer, uint64_t serial, const PsSelection *selection,
                         const float *values)
{
    if (G_UNLIKELY(item_is_watched(&trainer->sent->item)))
        gradient_set_note(trainer->sent, serial, selection, values);
}

static bool is_spoiled(const PsTrainer *trainer, int64_t step)
{
    return step == trainer->spoiled[0] || step == trainer->spoiled[1];
}

void trainer_spoil_step(PsTrainer *trainer, int64_t step)
{
    touch(trainer);
    if (step >= trainer->step && !is_spoiled(trainer, step))
        trainer->spoiled[trainer->spoiled[1] < trainer->spoiled[0]] = step;
}

/* Returns the gradients that were sent, and begins the batch that follows `step`. */
static PsGradientSet *next_batch(PsTrainer *trainer, int64_t step)
{
    PsGradientSet *sent = trainer->sent;
    touch(trainer);
    trainer->sent = gradient_set_new(sent->gradients->len, sent->session);
    trainer->batch++;
    trainer->step = step;
    return sent;
}

/* ---- Steps ---- */

/* Notes that the trainer has finished `step` steps, without telling the run yet. */
static PsStatus move_to(PsTrainer *trainer, int64_t step, PsError *error)
{
    if (step < 0 || step > MAX_STEP)
        return error_set(error, PS_INVALID, "step %" PRId64 " is out of range", step);
    if (!trainer_is_active(trainer) || step <= trainer->step)
        return PS_OK;
    if (trainer->sent->gradients->len)
        JOB_LOG(WARNING, job_name(trainer->job),
                "rank %u went on without taking step %" PRId64 " here, so its gradients for it are dropped",
                trainer->rank, trainer->step + 1);
    g_autoptr(PsGradientSet) stranded = next_batch(trainer, step);
    count_dropped(trainer, stranded->gradients->len);
    return PS_OK;
}

static void tell_run(PsTrainer *trainer, int64_t step)
{
    if (!run_reach(job_run(trainer->job), trainer->rank, MARK_STEP, step))
        return;
    if (trainer->rules.mode != MODE_SYNC)
        stepper_raise(job_stepper(trainer->job), step);
    job_advance(trainer->job);
}

static PsStatus pend(const PsTrainer *trainer, int64_t step, PsAttempt *attempt)
{
    attempt->awaits_server |=
        trainer->rules.mode == MODE_SYNC && stepper_is_due(job_stepper(trainer->job), step);
    return PS_PENDING;
}

/* The job is locked. */
static PsStatus await_step(PsTrainer *trainer, int64_t step, PsAttempt *attempt, PsError *error)
{
    if (trainer_is_active(trainer))
        tell_run(trainer, step);
    TRY(lease_check(trainer->lease, error));
    const PsRun *run = trainer_run(trainer);
    if (run && run_awaited_step(run, job_step(trainer->job), step)) {
        stepper_await_readable(job_stepper(trainer->job), rules_step_to_await(&trainer->rules, step),
                               attempt->waiter);
        return pend(trainer, step, attempt);
    }
    trainer->readable_step = MAX(trainer->readable_step, step);
    trainer_note_job_step(trainer);
    return PS_OK;
}

PsStatus trainer_await_step(PsTrainer *trainer, int64_t step, PsAttempt *attempt, PsError *error)
{
    if (step <= trainer->readable_step)
        return PS_OK;
    TRY(move_to(trainer, step, error));
    if (stepper_has_reader(job_stepper(trainer->job), rules_step_to_await(&trainer->rules, step),
                           attempt->waiter))
        return pend(trainer, step, attempt);
    LOCK(job_mutex(trainer->job));
    return await_step(trainer, step, attempt, error);
}

/* Returns whether the open step has taken the set over. Under a quorum it may have closed without it. */
static bool contribute(PsTrainer *trainer, const PsStep *step, PsGradientSet *set, float weight)
{
    PsJob *job = trainer->job;
    if (trainer->rules.mode != MODE_SYNC || stepper_closed_step(job_stepper(job)) != step->step ||
        stepper_is_applying(job_stepper(job)) || run_has_contribution(job_run(job), trainer->rank))
        return false;
    run_contribute(job_run(job), contribution_new(trainer->rank, weight, set, step->state));
    return true;
}

PsStatus trainer_step(PsTrainer *trainer, const PsStep *step, PsAttempt *attempt, PsError *error)
{
    PsStepper *stepper = job_stepper(trainer->job);
    bool is_sync = trainer->rules.mode == MODE_SYNC;
    TRY(rules_check_step(step->weight, step->state ? g_bytes_get_size(step->state) : 0, error));
    TRY(move_to(trainer, step->step, error));
    if (is_sync)
        TRY(await_step(trainer, step->step, attempt, error)
                ?: trainer_await_admission(trainer, step->step, attempt));

    bool skips = step->skip || is_spoiled(trainer, step->step), was_applying = stepper_is_applying(stepper);
    PsGradientSet *set = next_batch(trainer, MAX(trainer->step, step->step + 1));
    if (skips) {
        g_ptr_array_set_size(set->gradients, 0);
        item_rewind(&set->item);
    }
    if (!contribute(trainer, step, set, skips ? 0 : (float)step->weight)) {
        count_dropped(trainer, set->gradients->len);
        gradient_set_free(set);
        stepper_set_state(stepper, trainer->rank, step->state);
    }
    run_reach(job_run(trainer->job), trainer->rank, MARK_STEP, trainer->step);
    if (!is_sync)
        stepper_raise(stepper, trainer->step);
    job_advance(trainer->job);

    /* If this call handed the step to the workers, its answer waits for them, so that it can report a
     * failure. */
    if (!was_applying)
        attempt->answerable = stepper_milestone(stepper);
    if (stepper_lacks_step(stepper))
        TRY(lease_check(trainer->lease, error));
    trainer_note_job_step(trainer);
    if (is_sync)
        trainer->step = MAX(trainer->step, trainer->job_step);
    return PS_OK;
}

/* ---- Barriers and endings ---- */

PsStatus trainer_barrier(PsTrainer *trainer, int64_t number, PsAttempt *attempt, PsError *error)
{
    if (number < 1 || number > MAX_STEP)
        return error_set(error, PS_INVALID, "barrier %" PRId64 " is out of range", number);
    if (run_reach(job_run(trainer->job), trainer->rank, MARK_BARRIER, number))
        job_advance(trainer->job);
    TRY(trainer_check_active(trainer, error));
    PsRun *run = job_run(trainer->job);
    PsStatus status = run_await(run, MARK_BARRIER, number, attempt->waiter);
    TRY(run_all_reached(run, MARK_BARRIER, number) ? attempt_awaits_server(attempt, status) : status);
    trainer->barriers = MAX(trainer->barriers, number);
    touch(trainer);
    return PS_OK;
}

void trainer_complete(PsTrainer *trainer, PsAttempt *attempt)
{
    trainer->has_completed = true;
    touch(trainer);
    run_complete(job_run(trainer->job), trainer->rank);
    job_advance(trainer->job);
    wait_queue_wake(&trainer->lease->waiters);
    attempt->answerable = stepper_milestone(job_stepper(trainer->job));
}

void trainer_leave(PsTrainer *trainer, const PsError *cause)
{
    if (cause && (cause->status != PS_TRAINER_LOST || !trainer->rules.elastic))
        run_fail(job_run(trainer->job), cause);
    else
        run_lose(job_run(trainer->job), trainer->rank, "it left without completing");
    job_advance(trainer->job);
}
