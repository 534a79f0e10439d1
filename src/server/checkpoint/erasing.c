#include "server/checkpoint/erasing.h"

#include "server/checkpoint/format/data_layout.h"
#include "server/checkpoint/format/erasure.h"
#include "server/checkpoint/format/files.h"
#include "server/engine/jobs/hold.h"

#define EARLIER_ADVICE                                                                                \
    "checkpoints from before the number of shards changed; remove it, or move it away and use psctl " \
    "erase --from; a removed shard's data directory has such checkpoints too"

typedef struct {
    const PsJobFiles *files;
    PsIdUpload *upload;
    char *name;
    PsPart *table; /* NULL if the job has none of that name */
    PsEraseResult result;
} PsErasing;

static void free_erasing(void *object)
{
    g_autofree PsErasing *erasing = object;
    g_clear_pointer(&erasing->upload, id_upload_free);
    part_unref(erasing->table);
    g_free(erasing->name);
}

/* Shards may share a data directory, and each then erases its own part of it. */
static bool has_running_shard(PsShard shard, const void *object)
{
    const PsJobFiles *files = object;
    PsShard own = shard_now(job_resources(files->job)->shard);
    return shard.count == own.count &&
           (shard.index == own.index || checkpoint_dir_is_in_use(files->settings->directory, shard.index));
}

/* Their ids were placed otherwise, and a shard that was removed has some of them. */
static void note_earlier_maps(const PsJobFiles *files, PsErasureReport *report)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    PsError error;
    if (data_layout_list_earlier(files->settings->directory, job_name(files->job), paths, &error) != PS_OK)
        erasure_note_missed(report, &error);
    for (size_t i = 0; i < paths->len; i++) {
        error_format(&error, PS_CONFLICT, "%s has " EARLIER_ADVICE, (char *)paths->pdata[i]);
        erasure_note_missed(report, &error);
    }
}

/* After a standby, if one is waited for, has copied the erasure. */
static PsStatus check_standby(const PsJobFiles *files, PsError *error)
{
    g_autofree char *job = checkpoint_dir_job_name(job_name(files->job));
    if (disk_state_copying(files->disk) == COPIES_MISSING)
        return error_set(error, PS_UNAVAILABLE,
                         "the rows are erased here, but the partner is not in sync, and its checkpoints may "
                         "have them; erase again when it is");
    if (disk_state_copy_has_earlier(files->disk, hash_name(job)))
        return error_set(error, PS_CONFLICT,
                         "the rows are erased here, but the standby's " EARLIER_MAP_PREFIX
                         "*/%s has " EARLIER_ADVICE,
                         job);
    return PS_OK;
}

static PsStatus erase_from_disk(PsErasing *erasing, const PsIdMap *ids, PsError *error)
{
    const PsJobFiles *files = erasing->files;
    g_autofree char *path = job_files_path(files), *job_directory = g_path_get_dirname(path);
    PsErasure erasure = {.table = erasing->name, .ids = ids, .budget = job_resources(files->job)->budget};
    g_auto(PsErasureReport) report = erasure_report_new();
    disk_state_await_turn(files->disk);
    index_count_rewriting(files->index);
    erasure_run(&erasure, path, &report);
    index_count_rewriting(files->index);
    /* An incremental checkpoint would not say that the rows are gone, and its parent may still have them. */
    if (report.missed->len)
        index_forget_chain(files->index);
    erasure_check_rest(job_directory, has_running_shard, files, &report);
    note_earlier_maps(files, &report);
    for (size_t i = 0; i < report.missed->len; i++)
        JOB_LOG(WARNING, job_name(files->job), "an erasure from table '%s' missed %s", erasing->name,
                (char *)report.missed->pdata[i]);
    erasing->result.found |= report.has_table;
    erasing->result.n_rewritten = report.n_rewritten;
    g_auto(PsCheckpointDir) dir = {0};
    if (job_files_read(files, &dir, error) == PS_OK)
        index_update(files->index, &dir);
    PsStatus copied = disk_state_publish(files->disk, error);
    TRY(erasure_check(&report, "psd's log", error));
    return copied ?: check_standby(files, error);
}

static void set_activity(PsJob *job, PsActivity activity)
{
    LOCK(job_mutex(job));
    maintenance_set(job_maintenance(job), activity, 0);
    job_advance(job);
}

/* The activity keeps the table from being dropped or altered, and steps from being applied. */
static PsStatus erase_from_table(PsJob *job, PsPart *table, const PsIdMap *ids, uint64_t *n_rowsp,
                                 PsError *error)
{
    part_close_to_writers(table);
    {
        LOCK(job_mutex(job));
        maintenance_wake(job_maintenance(job)); /* readers may have found it closed */
    }
    gradients_erase(table, ids);
    items_outdate(job_items(job), ITEM_GRADIENTS);
    PsStatus status = part_erase(table, ids, n_rowsp, error);
    part_reopen(table);
    return status;
}

static PsStatus erase_from_mirror(PsErasing *erasing, PsFollowing *following, const PsIdMap *ids,
                                  PsError *error)
{
    LOCK(mirror_writer_lock(following->mirror));
    following->disturbance = MAX(following->disturbance, DISTURBANCE_ERASURE);
    return mirror_erase(following->mirror, erasing->name, ids, &erasing->result.found,
                        &erasing->result.n_rows, error);
}

static PsStatus erase(PsErasing *erasing, PsError *error)
{
    g_auto(PsIdMap) ids = {0};
    TRY(id_upload_make_map(erasing->upload, &ids, error));
    erasing->result.found = erasing->table != NULL;
    PsJob *job = erasing->files->job;
    PsFollowing *following = job_following(job);
    PsError failure; /* of the spill directory; the checkpoints are rewritten all the same */
    PsStatus status = following ? erase_from_mirror(erasing, following, &ids, &failure)
                      : erasing->table
                          ? erase_from_table(job, erasing->table, &ids, &erasing->result.n_rows, &failure)
                          : PS_OK;
    set_activity(job, ACTIVITY_DISK);
    if (erasing->table && !following)
        status = part_scrub(erasing->table, &ids, &failure) ?: status;
    if (erasing->files->settings->directory)
        TRY(erase_from_disk(erasing, &ids, error));
    return status ? error_pass(error, &failure) : PS_OK;
}

/* The log has no ids, since it would outlive them. */
static PsStatus run(void *object, PsError *error)
{
    PsErasing *erasing = object;
    PsJob *job = erasing->files->job;
    PsStatus status = erase(erasing, error);
    g_clear_pointer(&erasing->upload, id_upload_free);
    if (status != PS_OK)
        JOB_LOG(WARNING, job_name(job), "an erasure from table '%s' failed: %s", erasing->name,
                error->message);
    else if (erasing->result.found)
        JOB_LOG(INFO, job_name(job),
                "erased %" PRIu64 " rows of table '%s', and rewrote %" PRIu64 " checkpoints",
                erasing->result.n_rows, erasing->name, erasing->result.n_rewritten);
    set_activity(job, ACTIVITY_NONE);
    return status;
}

static PsStatus begin(PsSession *session, PsCheckpoints *checkpoints, const PsEraseRequest *request,
                      PsError *error)
{
    TRY(text_check_name("variable", request->table, error));
    TRY(session_find_job(session, false, error));
    TRY(session_await_background_idle(session));
    PsJob *job = session_job(session);
    const PsJobFiles *files = checkpoints_files(checkpoints, job);
    LOCK(job_mutex(job));
    TRY(hold_reach(job, request->ticket, request->step, session_waiter(session), error));
    PsIdUpload *upload = NULL;
    TRY(id_uploads_take(session_id_uploads(session), request->ticket, request->n_ids, &upload, error));
    PsPart *part = catalog_find(job_catalog(job), request->table);
    PsErasing *erasing = g_new(PsErasing, 1);
    *erasing = (PsErasing){.files = files,
                           .upload = upload,
                           .name = g_strdup(request->table),
                           .table = part && part_is_table(part) ? part_ref(part) : NULL};
    maintenance_set(job_maintenance(job), ACTIVITY_CHANGING, 0);
    session_start_background(session, (PsWork){run, erasing, free_erasing});
    return PS_OK;
}

PsStatus session_erase(PsSession *session, PsCheckpoints *checkpoints, const PsEraseRequest *request,
                       PsEraseResult *result, PsError *error)
{
    if (!session_has_background(session, run))
        TRY(begin(session, checkpoints, request, error));
    g_autoptr(PsBackground) done = NULL;
    TRY(session_poll_background(session, run, &done, error));
    *result = ((const PsErasing *)background_state(done))->result;
    return PS_OK;
}
