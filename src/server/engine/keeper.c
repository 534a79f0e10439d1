#include "server/engine/keeper.h"

#include "server/engine/tasks.h"

#define HOLD (10 * SECOND) /* then training goes on, and the checkpoint fails */

typedef struct {
    PsJob *job;
    PsTaskOutcome outcome;
    PsSnapshot *snapshot;
    bool commits;
} PsTask;

static void *run_task(void *object)
{
    g_autofree PsTask *task = object;
    PsJob *job = task->job;
    PsTaskOutcome *outcome = &task->outcome;
    pthread_setname_np(pthread_self(), "psd-disk");
    PsError error;
    PsStatus status = task->snapshot ? task_save(job, task->snapshot, SHELVED_SAVED, &error)
                                     : task_run(job, outcome->phase, outcome->id, &error);
    if (status == PS_OK && task->commits)
        status = task_run(job, PHASE_COMMIT, outcome->id, &error);
    if (status != PS_OK) {
        outcome->error = error;
        JOB_LOG(WARNING, job, "checkpoint %" PRIu64 ": %s", outcome->id, error.message);
    }
    LOCK(&job->lock);
    PsKeeping *keeping = &job->keeping;
    keeping->outcomes[keeping->n_outcomes++ % G_N_ELEMENTS(keeping->outcomes)] = *outcome;
    keeping->n_failures +=
        status != PS_OK && (outcome->phase == PHASE_SAVE || outcome->phase == PHASE_COMMIT);
    keeping->busy = false;
    job_settle(job);
    return NULL;
}

void keeper_finish(PsJob *job)
{
    if (job->keeping.joinable)
        pthread_join(job->keeping.thread, NULL);
    job->keeping.joinable = false;
}

/* Takes over the snapshot, if there is one. */
static PsStatus start_task(PsJob *job, const PsCheckpointRequest *request, PsSnapshot *snapshot,
                           PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    if (keeping->joinable)
        pthread_detach(keeping->thread);
    PsTask *task = g_new(PsTask, 1);
    *task =
        (PsTask){job, {request->ticket, request->phase, request->id, job->step}, snapshot, request->commits};
    keeping->ticket = request->ticket;
    keeping->busy = keeping->joinable = pthread_create(&keeping->thread, NULL, run_task, task) == 0;
    if (keeping->busy)
        return PS_PENDING;
    g_clear_pointer(&snapshot, snapshot_free);
    g_free(task);
    return error_set(error, PS_EXHAUSTED, "the system refused a thread");
}

static const PsTaskOutcome *find_outcome(const PsKeeping *keeping, uint64_t ticket, PsPhase phase)
{
    for (size_t i = 0; i < G_N_ELEMENTS(keeping->outcomes); i++)
        if (keeping->outcomes[i].ticket == ticket && keeping->outcomes[i].phase == phase)
            return &keeping->outcomes[i];
    return NULL;
}

static PsStatus report(const PsTaskOutcome *outcome, PsCheckpointRequest *request, PsError *error)
{
    request->id = outcome->id;
    request->step = outcome->step;
    *error = outcome->error;
    return error->status;
}

static PsStatus check_name(const PsKeeping *keeping, const char *name, PsError *error)
{
    if (!*name)
        return PS_OK;
    TRY(text_check_name("checkpoint", name, error));
    if (!name[strspn(name, G_CSET_DIGITS)])
        return error_set(error, PS_INVALID,
                         "a checkpoint's name must not be a number, which would read as an id");
    for (size_t i = 0; i < keeping->listing->len; i++) {
        const PsCheckpointInfo *info = &g_array_index(keeping->listing, PsCheckpointInfo, i);
        if (info->state == SHELVED_COMMITTED && g_str_equal(info->name, name))
            return error_set(error, PS_CONFLICT, "there is a checkpoint named '%s' already; drop it first",
                             name);
    }
    return PS_OK;
}

static PsStatus prepare(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    /* No waiting here: two clients could each hold one shard. */
    if (keeping_is_taken(keeping))
        return error_set(error, PS_BUSY, "another checkpoint or a restore is under way");
    if (job->catalog.held->len)
        return error_set(error, PS_BUSY, "a variable is being declared");
    if (!job->identity || keeping->incomplete)
        return error_set(error, PS_NOT_FOUND, "there is no job '%s' to save", job->name);
    TRY(check_name(keeping, request->name, error));
    keeping->ticket = request->ticket;
    keeping->holds = true;
    keeping->hold_until = *job->now + HOLD;
    request->step = keeping->hold_step = job->applying ? job->applying_step : job->step;
    request->id = keeping->last_id + 1;
    return PS_OK;
}

static void let_go(PsJob *job)
{
    job->keeping.holds = false;
    job_settle(job);
}

/* Whether it came back from a checkpoint, and not from what it saved as it stopped, and has had no run. */
static bool has_crashed(const PsKeeping *keeping)
{
    for (size_t i = 0; keeping->restarted && i < keeping->listing->len; i++) {
        const PsCheckpointInfo *info = &g_array_index(keeping->listing, PsCheckpointInfo, i);
        if (!info->abandoned && info->state != SHELVED_SAVED)
            return info->state == SHELVED_COMMITTED;
    }
    return false;
}

static PsStatus save(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    if (keeping->busy && keeping->ticket == request->ticket)
        return PS_PENDING;
    if (!keeping->holds || keeping->ticket != request->ticket)
        return error_set(error, PS_TIMEOUT, "the checkpoint is not prepared here, or was too long ago");
    if (request->id <= keeping->last_id || request->id > MAX_CHECKPOINT_ID)
        return error_set(error, PS_INVALID, "checkpoint %" PRIu64 " cannot follow %" PRIu64, request->id,
                         keeping->last_id);
    TRY(check_name(keeping, request->name, error));
    /* A mixture of steps must not become the checkpoint that the trainers roll back to. */
    if (job->step < request->step && has_crashed(keeping))
        return error_set(error, PS_CONFLICT,
                         "it crashed and went back to step %" PRId64
                         ", while another shard is at step %" PRId64
                         "; first let the trainers continue or roll back (PS_RECOVERY), or run psctl restore",
                         job->step, request->step);

    keeping->hold_until = *job->now + HOLD;
    if (request->step > keeping->hold_step) {
        keeping->hold_step = request->step;
        job_settle(job);
        if (!keeping->holds || keeping->ticket != request->ticket)
            return PS_PENDING; /* it lapsed meanwhile, as the next attempt finds */
    }
    /* The steps that another shard has applied are on their way here, unless the run ends first. */
    if (job->applying || (job->run && job->run->rules.mode == MODE_SYNC && job->step < request->step)) {
        job->waits_on_time = true;
        return PS_PENDING;
    }
    PsStatus status = start_task(job, request, task_snapshot(job, request->id, request->name), error);
    let_go(job);
    return status;
}

static PsStatus serve_phase(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    const PsTaskOutcome *outcome = find_outcome(keeping, request->ticket, request->phase);
    if (outcome)
        return report(outcome, request, error);
    if (request->phase == PHASE_PREPARE)
        return prepare(job, request, error);
    if (request->phase == PHASE_SAVE)
        return save(job, request, error);
    if (request->phase != PHASE_ABORT)
        return keeping->busy || keeping->holds ? PS_PENDING : start_task(job, request, NULL, error);
    if (keeping->holds && keeping->ticket == request->ticket)
        let_go(job);
    return PS_OK;
}

static PsStatus serve_all(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    if (job->catalog.shard.count > 1)
        return error_set(error, PS_INVALID,
                         "with several shards, a checkpoint is prepared, saved and committed on "
                         "each; psctl checkpoint does that");
    if (keeping->ticket != request->ticket && !find_outcome(keeping, request->ticket, PHASE_SAVE)) {
        if (keeping_is_taken(keeping) || job->catalog.held->len)
            return PS_PENDING;
        TRY(prepare(job, request, error));
    }
    request->phase = PHASE_SAVE;
    request->id = keeping->last_id + 1;
    request->step = keeping->hold_step;
    request->commits = true;
    return serve_phase(job, request, error);
}

PsStatus keeper_serve(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    if (request->phase == PHASE_LIST)
        return PS_OK;
    if (request->phase >= N_PHASES || !request->ticket)
        return error_set(error, PS_INVALID, "a checkpoint request needs a known phase, and a ticket");
    if (!job->storage->directory && request->phase != PHASE_ERASE && request->phase != PHASE_ABORT)
        return error_set(error, PS_MISUSE, "it keeps no checkpoints; start psd with --data-dir");
    return request->phase == PHASE_ALL ? serve_all(job, request, error) : serve_phase(job, request, error);
}
