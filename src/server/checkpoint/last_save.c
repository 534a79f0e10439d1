#include "server/checkpoint/last_save.h"

#include "server/checkpoint/saving.h"
#include "server/engine/jobs/versions.h"

static PsSnapshot *take_final(const PsJobFiles *files)
{
    PsJob *job = files->job;
    LOCK(job_mutex(job));
    maintenance_end_hold(job_maintenance(job)); /* nothing is staged: engine_give_up_alterations() has run */
    job_advance(job);
    job_await_applied(job); /* a trainer that leaves an elastic run closes a step, also during a stop */
    g_autoptr(GArray) earlier = index_list(files->index);
    bool is_worth_saving = (job_is_trained(job) || earlier->len) && job_identity(job) &&
                           maintenance_contents(job_maintenance(job)) == CONTENTS_WHOLE;
    return is_worth_saving ? saving_take_snapshot(files, index_last_id(files->index) + 1, "") : NULL;
}

static PsSnapshot *take_followers_final(const PsJobFiles *files)
{
    LOCK(mirror_writer_lock(job_following(files->job)->mirror));
    versions_settle(files->job);
    return take_final(files);
}

static PsStatus save_final(const PsJobFiles *files, PsError *error)
{
    PsSnapshot *snapshot = job_following(files->job) ? take_followers_final(files) : take_final(files);
    bool is_incremental = snapshot && snapshot->manifest->parent;
    if (!snapshot || saving_write(files, snapshot, CHECKPOINT_FINAL, error) == PS_OK)
        return PS_OK;
    if (!is_incremental)
        return error->status;
    /* This is the last chance, and a full checkpoint needs no other. */
    index_set_base(files->index, (PsBase){0});
    return saving_write(files, take_final(files), CHECKPOINT_FINAL, error);
}

PsStatus last_save_write(PsCheckpoints *checkpoints, PsError *error)
{
    PsEngine *engine = checkpoints_engine(checkpoints);
    if (!checkpoints_settings(checkpoints)->directory || map_state_is_removed(&engine->map) ||
        engine->map.is_broken)
        return PS_OK;
    g_autoptr(GList) jobs = engine_list_jobs(engine);
    for (GList *node = jobs; node; node = node->next) {
        PsCheckpointer *checkpointer = checkpoints_of(checkpoints, node->data);
        LOCK(job_mutex(node->data));
        checkpointer_give_up_save(checkpointer);
    }
    engine_give_up_alterations(engine);
    engine_finish_work(engine);
    disk_state_await_turn(checkpoints_disk(checkpoints));
    PsStatus status = PS_OK;
    PsError failure;
    for (GList *node = jobs; node; node = node->next)
        if (save_final(checkpoints_files(checkpoints, node->data), &failure) != PS_OK)
            status = error_set(error, failure.status, "job '%s' was not saved: %s", job_name(node->data),
                               failure.message);
    if (!replication_serves(&engine->replication)) /* it is stalled, and its standby will not come */
        disk_state_set_copying(checkpoints_disk(checkpoints), COPIES_MISSING);
    if (disk_state_publish(checkpoints_disk(checkpoints), &failure) != PS_OK)
        g_warning("the last save may count for less than the partner's checkpoints: %s", failure.message);
    return status;
}
