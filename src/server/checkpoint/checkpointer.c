#include "server/checkpoint/checkpointer.h"

#include "common/base/thread.h"
#include "server/checkpoint/tasks.h"

#define HOLD (10 * SECOND) /* then training goes on, and the checkpoint fails */

typedef struct {
    PsJob *job;
    PsCheckpointRequest request; /* without its name */
    PsSnapshot *snapshot;
} PsTask;

static PsStatus perform(PsTask *task, PsError *error)
{
    PsCheckpointRequest *request = &task->request;
    if (!task->snapshot)
        return task_run(task->job, request, error);
    if (request->discard)
        task_sweep(task->job, request->committed);
    TRY(task_save(task->job, task->snapshot, CHECKPOINT_SAVED, error));
    if (!request->commits)
        return PS_OK;
    return task_run(task->job, &(PsCheckpointRequest){PHASE_COMMIT, .id = request->id}, error);
}

static void *run_task(void *object)
{
    g_autofree PsTask *task = object;
    PsJob *job = task->job;
    PsKeeping *keeping = &job->keeping;
    const PsCheckpointRequest *request = &task->request;
    PsTaskOutcome outcome = {request->ticket, request->phase, request->id, request->step};
    PsError error;
    if (perform(task, &error) != PS_OK) {
        outcome.error = error;
        JOB_LOG(WARNING, job, "checkpoint %" PRIu64 ": %s", outcome.id, error.message);
    }
    LOCK(&job->lock);
    if (keeping->discards) {
        pthread_mutex_unlock(&job->lock);
        task_run(job, &(PsCheckpointRequest){PHASE_ABORT, .id = request->id}, &error);
        pthread_mutex_lock(&job->lock);
        error_format(&outcome.error, PS_CANCELLED, "its client gave the checkpoint up");
    }
    keeping->outcomes[keeping->n_outcomes++ % G_N_ELEMENTS(keeping->outcomes)] = outcome;
    keeping->n_failures +=
        outcome.error.status != PS_OK && (outcome.phase == PHASE_SAVE || outcome.phase == PHASE_COMMIT);
    job->generation += keeping->restoring;
    keeping->busy = keeping->restoring = keeping->discards = false;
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
    *task = (PsTask){job, *request, snapshot};
    task->request.name = NULL;
    task->request.step = job->step;
    keeping->ticket = request->ticket;
    if (job->storage->defer)
        job->storage->defer(job, run_task, task);
    else
        keeping->joinable = thread_start(&keeping->thread, "psd-disk", run_task, task);
    keeping->busy = job->storage->defer || keeping->joinable;
    keeping->restoring = keeping->busy && request->phase == PHASE_RESTORE;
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

bool keeper_has_outcome(const PsJob *job, uint64_t ticket, PsPhase phase)
{
    return find_outcome(&job->keeping, ticket, phase) != NULL;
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
        if (info->state == CHECKPOINT_COMMITTED && g_str_equal(info->name, name))
            return error_set(error, PS_CONFLICT, "there is a checkpoint named '%s' already; drop it first",
                             name);
    }
    return PS_OK;
}

static uint64_t newest_committed(const PsKeeping *keeping)
{
    for (size_t i = 0; i < keeping->listing->len; i++) {
        const PsCheckpointInfo *info = &g_array_index(keeping->listing, PsCheckpointInfo, i);
        if (info->state == CHECKPOINT_COMMITTED && !info->abandoned)
            return info->id;
    }
    return 0;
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
    request->committed = newest_committed(keeping);
    request->loaded = keeping->loaded;
    return PS_OK;
}

bool keeper_tick(PsJob *job)
{
    PsKeeping *keeping = &job->keeping;
    if (job->applying) /* that thread may be the one that would hear the holder */
        keeping->hold_until = *job->now + HOLD;
    bool lapses = keeping->holds && *job->now > keeping->hold_until;
    keeping->holds &= !lapses;
    return lapses;
}

static void let_go(PsJob *job)
{
    job->keeping.holds = false;
    job_settle(job);
}

/* A mixture of steps must not become the checkpoint that the trainers roll back to. */
static PsStatus check_in_step(const PsJob *job, const PsCheckpointRequest *request, PsError *error)
{
    static const char advice[] =
        "first let the trainers continue or roll back (PS_RECOVERY), or run psctl restore";
    if (job->lacks_step)
        return error_set(error, PS_CONFLICT, "it lacks a part of step %" PRId64 "; %s", job->step, advice);
    const char *why = job->keeping.restarted                  ? "it restarted and went back to"
                      : job->keeping.loaded && request->mixed ? "it was restored to"
                      : job->was_sync && !job->run            ? "its run ended at"
                                                              : NULL;
    if (job->step >= request->step || !why)
        return PS_OK;
    return error_set(error, PS_CONFLICT,
                     "%s step %" PRId64 ", while another shard is at step %" PRId64 "; %s", why, job->step,
                     request->step, advice);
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
    PsStatus status = check_in_step(job, request, error)
                          ?: start_task(job, request, task_snapshot(job, request->id, request->name), error);
    let_go(job);
    return status;
}

static PsStatus give_up(PsJob *job, PsCheckpointRequest *request, PsError *error)
{
    PsKeeping *keeping = &job->keeping;
    if (keeping->holds && keeping->ticket == request->ticket)
        let_go(job);
    if (!request->discard)
        return PS_OK;
    const PsTaskOutcome *saved = find_outcome(keeping, request->ticket, PHASE_SAVE);
    if (!saved)
        keeping->discards |= keeping->busy && keeping->ticket == request->ticket;
    if (!saved || saved->error.status != PS_OK)
        return PS_OK;
    request->id = saved->id;
    return keeping->busy || keeping->holds ? PS_PENDING : start_task(job, request, NULL, error);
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
    if (request->phase == PHASE_ABORT)
        return give_up(job, request, error);
    if (request->phase != PHASE_HOLD)
        return keeping->busy || keeping->holds ? PS_PENDING : start_task(job, request, NULL, error);
    if (keeping->holds && keeping->ticket == request->ticket)
        keeping->hold_until = *job->now + HOLD;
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
    request->committed = newest_committed(keeping);
    request->commits = request->discard = true;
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
