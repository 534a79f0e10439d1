#include "server/checkpoint/operations.h"

#include "server/checkpoint/format/files.h"
#include "server/engine/sessions/steps.h"

static const PsJobFiles *files_of(const PsSession *session, PsCheckpoints *checkpoints)
{
    return checkpointer_files(checkpoints_of(checkpoints, session_job(session)));
}

PsStatus session_checkpoint(PsSession *session, PsCheckpoints *checkpoints, int64_t step,
                            PsCheckpointRequest *request, GArray **listp, PsError *error)
{
    if (session_find_job(session, false, error) != PS_OK)
        return request->phase == PHASE_LIST || request->phase == PHASE_DROP_JOB ? PS_OK : error->status;
    if (request->phase == PHASE_DROP_JOB)
        TRY(engine_check_writable(session_engine(session), "drop the job", error));
    if (request->phase == PHASE_PREPARE)
        TRY(session_await_step(session, step, error));
    if (request->phase == PHASE_LIST) {
        request->n_rewritings = index_n_rewritings(files_of(session, checkpoints)->index);
        *listp = index_list(files_of(session, checkpoints)->index);
    }
    PsCheckpointer *checkpointer = checkpoints_of(checkpoints, session_job(session));
    LOCK(job_mutex(session_job(session)));
    return checkpointer_serve(checkpointer, request, session_waiter(session), error);
}

/* ---- Backups ---- */

typedef struct {
    PsCharge charge;
    char *directory;
    const char *file;
    uint64_t offset;
    size_t size;
    uint8_t bytes[];
} PsFileRead;

static void free_read(void *object)
{
    g_autofree PsFileRead *read = object;
    charge_release(&read->charge);
    g_free(read->directory);
}

static PsStatus read_file(void *object, PsError *error)
{
    PsFileRead *read = object;
    g_auto(PsFile) file = FILE_CLOSED;
    g_autofree char *path = NULL;
    TRY(manifest_locate_file(read->directory, read->file, &path, error));
    TRY(file_open(&file, path, error));
    read->size = MIN(read->size, file.size - MIN(read->offset, file.size));
    return file_read(&file, read->offset, read->bytes, read->size, error);
}

/* NULL if there is no such checkpoint. */
static char *directory_of(const PsJobFiles *files, uint64_t id)
{
    g_autoptr(GArray) list = index_list(files->index);
    for (size_t i = 0; i < list->len; i++) {
        const PsCheckpointInfo *info = &g_array_index(list, PsCheckpointInfo, i);
        if (info->id != id)
            continue;
        g_autofree char *all = job_files_path(files);
        return checkpoint_dir_entry_path(all, info->id, info->state);
    }
    return NULL;
}

PsStatus fetch_prepare(const PsJobFiles *files, PsFetch fetch, size_t size, PsWork *work, PsError *error)
{
    char *directory = directory_of(files, fetch.id);
    if (!directory)
        return error_set(error, PS_NOT_FOUND, "there is no checkpoint %" PRIu64, fetch.id);
    PsFileRead *read = g_malloc(sizeof *read + size);
    *read = (PsFileRead){.charge = CHARGE(job_resources(files->job)->budget, MEMORY_MANIFESTS),
                         .directory = directory,
                         .file = fetch.manifest ? MANIFEST_FILE : DATA_FILE,
                         .offset = fetch.offset,
                         .size = size};
    charge_force(&read->charge, size);
    *work = (PsWork){read_file, read, free_read};
    return PS_OK;
}

void fetch_finish(const PsBackground *done, void *bytes, size_t *sizep)
{
    const PsFileRead *read = background_state(done);
    *sizep = MIN(*sizep, read->size);
    memcpy(bytes, read->bytes, *sizep);
}

PsStatus session_fetch(PsSession *session, PsCheckpoints *checkpoints, PsFetch fetch, void *bytes,
                       size_t *sizep, PsError *error)
{
    if (!session_has_background(session, read_file)) {
        TRY(session_find_job(session, false, error));
        TRY(session_await_background_slot(session));
        PsWork work;
        TRY(fetch_prepare(files_of(session, checkpoints), fetch, *sizep, &work, error));
        session_start_background(session, work);
    }
    g_autoptr(PsBackground) done = NULL;
    TRY(session_poll_background(session, read_file, &done, error));
    fetch_finish(done, bytes, sizep);
    return PS_OK;
}

/* ---- Restoring from a backup ---- */

typedef struct {
    PsJob *job;
    uint64_t identity;
} PsEmptying;

static PsStatus empty_job(void *object, PsError *error)
{
    const PsEmptying *emptying = object;
    job_empty(emptying->job, "the job is being restored from a backup");
    LOCK(job_mutex(emptying->job));
    job_set_identity(emptying->job, emptying->identity);
    maintenance_set(job_maintenance(emptying->job), ACTIVITY_NONE, 0);
    return PS_OK;
}

static PsStatus begin_emptying(PsSession *session, PsCheckpoints *checkpoints, uint64_t identity,
                               PsError *error)
{
    if (session_is_attached(session) || !identity)
        return error_set(error, PS_MISUSE,
                         "a job is replaced by a client that has not attached, and needs an identity");
    TRY(session_find_job(session, true, error));
    TRY(session_await_background_slot(session));
    PsCheckpointIndex *index = files_of(session, checkpoints)->index;
    PsEmptying emptying = {.job = session_job(session), .identity = identity};
    PsMaintenance *maintenance = job_maintenance(emptying.job);
    LOCK(job_mutex(emptying.job));
    if (!maintenance_is_idle(maintenance))
        return maintenance_await(maintenance, session_waiter(session));
    maintenance_set(maintenance, ACTIVITY_EMPTYING, 0);
    maintenance_begin_loading(maintenance, session_lease(session));
    index_forget_chain(index);
    session_start_background(session, (PsWork){empty_job, g_memdup2(&emptying, sizeof emptying), g_free});
    return PS_OK;
}

PsStatus session_begin_replacing(PsSession *session, PsCheckpoints *checkpoints, uint64_t identity,
                                 PsError *error)
{
    if (!session_has_background(session, empty_job))
        TRY(begin_emptying(session, checkpoints, identity, error));
    return session_poll_background(session, empty_job, NULL, error);
}

PsStatus session_replace(PsSession *session, uint32_t rank, GBytes *state, int64_t step, PsError *error)
{
    TRY(session_check(session, error));
    PsJob *job = session_job(session);
    LOCK(job_mutex(job));
    if (maintenance_loader(job_maintenance(job)) != session_lease(session))
        return error_set(error, PS_MISUSE, "this client is not replacing the job");
    if (step < 0 || step > MAX_STEP || rank >= MAX_TRAINERS)
        return error_set(error, PS_INVALID, "a step or a rank is out of range");
    TRY(rules_check_step(1, state ? g_bytes_get_size(state) : 0, error));
    stepper_set_state(job_stepper(job), rank, state);
    if (state)
        return PS_OK;
    stepper_set_step(job_stepper(job), step);
    maintenance_end_loading(job_maintenance(job), true);
    return PS_OK;
}
