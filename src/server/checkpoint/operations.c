/* A session's operations on its job as a whole: checkpoints, and replacing the job with what a client brings.
 * They need no attachment, since they also mend a job that nobody can attach to. */
#include "server/checkpoint/format/files.h"
#include "server/engine/sessions/session_private.h"

static PsStatus find_job(PsSession *session, bool create, PsError *error)
{
    session->job = session->job ?: engine_find_job(session->engine, session->job_name);
    if (create)
        return engine_add_job(session->engine, session->job_name, &session->job, error);
    return session->job ? PS_OK : error_set(error, PS_NOT_FOUND, "there is no job '%s'", session->job_name);
}

PsStatus session_checkpoint(PsSession *session, int64_t step, PsCheckpointRequest *request, GArray **listingp,
                            PsError *error)
{
    if (find_job(session, false, error) != PS_OK)
        return request->phase == PHASE_LIST || request->phase == PHASE_ERASE ? PS_OK : error->status;
    if (request->phase == PHASE_PREPARE)
        TRY(session_await_step(session, step, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    if (request->phase == PHASE_LIST)
        *listingp = g_array_copy(job->keeping.listing);
    PsStatus status = keeper_serve(job, request, error);
    return status == PS_PENDING ? session_pend(session) : status;
}

static char *path_of(PsJob *job, uint64_t id, const char *file)
{
    LOCK(&job->lock);
    for (size_t i = 0; i < job->keeping.listing->len; i++) {
        const PsCheckpointInfo *info = &g_array_index(job->keeping.listing, PsCheckpointInfo, i);
        if (info->id != id)
            continue;
        g_autofree char *dir = checkpoint_dir_path(job->storage->directory, job->name, job->catalog.shard);
        g_autofree char *directory = checkpoint_dir_entry_path(dir, id, info->state);
        return g_build_filename(directory, file, NULL);
    }
    return NULL;
}

PsStatus session_fetch(PsSession *session, uint64_t id, bool manifest, uint64_t offset, void *bytes,
                       size_t *sizep, PsError *error)
{
    TRY(find_job(session, false, error));
    g_autofree char *path = path_of(session->job, id, manifest ? MANIFEST_FILE : DATA_FILE);
    if (!path)
        return error_set(error, PS_NOT_FOUND, "there is no checkpoint %" PRIu64, id);
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_open(&file, path, error));
    *sizep = MIN(*sizep, file.size - MIN(offset, file.size));
    return file_read(&file, offset, bytes, *sizep, error);
}

PsStatus session_begin_replacing(PsSession *session, uint64_t identity, PsError *error)
{
    if (session->attached || !identity)
        return error_set(error, PS_MISUSE,
                         "a job is replaced by a client that has not attached, and needs an identity");
    TRY(find_job(session, true, error));
    PsJob *job = session->job;
    {
        LOCK(&job->lock);
        if (keeping_is_taken(&job->keeping))
            return session_pend(session);
        keeping_occupy(&job->keeping); /* no snapshot begins while the parts are discarded */
    }
    job_empty(job, &session->presence, "the job is being restored from a backup");
    LOCK(&job->lock);
    job->keeping.busy = false;
    job->identity = identity;
    job_settle(job);
    return PS_OK;
}

PsStatus session_replace(PsSession *session, uint32_t rank, GBytes *state, int64_t step, PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session->job;
    LOCK(&job->lock);
    if (job->keeping.loader != &session->presence)
        return error_set(error, PS_MISUSE, "this client is not replacing the job");
    if (step < 0 || step > MAX_STEP || rank >= MAX_TRAINERS)
        return error_set(error, PS_INVALID, "a step or a rank is out of range");
    TRY(rules_check_step(1, state ? g_bytes_get_size(state) : 0, error));
    job_commit_state(job, rank, state);
    if (state)
        return PS_OK;
    job->step = step;
    job->keeping.loader = NULL;
    job->keeping.incomplete = false;
    job_settle(job);
    return PS_OK;
}
