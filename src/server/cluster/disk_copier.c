#include "server/cluster/disk_copier.h"

#include "server/checkpoint/saving.h"

#include "client/api/client.h"
#include "client/api/control.h"
#include "common/base/thread.h"
#include "server/checkpoint/data_dir.h"
#include "server/checkpoint/format/files.h"
#include "server/checkpoint/format/manifest_reader.h"
#include "server/cluster/beat.h"
#include "server/cluster/map_file.h"
#include "server/cluster/partner.h"
#include "server/frontend/maps.h"

#define MAX_MISSES 4 /* before one is reported; the primary may just have been renaming or removing it */
#define RETRY (200 * MILLISECOND) /* after the primary has refused a listing */

typedef Ps__V1__DiskListing__Checkpoint PsListed;
typedef Ps__V1__DiskListing__Job PsListedJob;

struct PsDiskCopier {
    PsCheckpoints *checkpoints;
    PsCopierTrouble trouble;
    void *object;
    PsClient *client;
    pthread_t thread;
    atomic_bool is_stopped;
    bool has_copied;
    PsDiskVersion copied;
    GArray *earlier_jobs;                 /* as in DiskRequest */
    const Ps__V1__DiskListing *last_page; /* of the listing at hand */
    unsigned n_misses;                    /* rounds in a row in which a listed checkpoint could not be read */
};

static bool is_stopped(void *copier)
{
    return ((PsDiskCopier *)copier)->is_stopped;
}

static PsStatus check_running(PsDiskCopier *copier, PsError *error)
{
    return copier->is_stopped ? error_set(error, PS_CANCELLED, "it is a standby no more") : PS_OK;
}

/* Without a `type`, the one answer is a GBytes. */
static PsStatus ask(PsDiskCopier *copier, Ps__V1__DiskRequest request, const ProtobufCMessageDescriptor *type,
                    GPtrArray **answersp, PsError *error)
{
    TRY(check_running(copier, error));
    request.standby = checkpoints_engine(copier->checkpoints)->start;
    return client_ask(copier->client, call_new_control(OP_COPY_DISK, 0, 1, &request), type, answersp, error);
}

/* ---- One checkpoint ---- */

static PsStatus fetch_file(PsDiskCopier *copier, const char *job, uint64_t id, const char *directory,
                           bool is_manifest, PsError *error)
{
    g_autofree char *path = g_build_filename(directory, is_manifest ? MANIFEST_FILE : DATA_FILE, NULL);
    g_auto(PsFile) file = FILE_CLOSED;
    TRY(file_create(&file, path, error));
    Ps__V1__Fetch fetch = PS__V1__FETCH__INIT;
    fetch.id = id;
    fetch.manifest = is_manifest;
    Ps__V1__DiskRequest request = PS__V1__DISK_REQUEST__INIT;
    request.job = (char *)job;
    request.fetch = &fetch;
    for (size_t size = FRAME_MAX_PAYLOAD; size == FRAME_MAX_PAYLOAD; fetch.offset += size) {
        g_autoptr(GPtrArray) answers = NULL;
        TRY(ask(copier, request, NULL, &answers, error));
        const void *bytes = g_bytes_get_data(answers->pdata[0], &size);
        TRY(file_write(&file, fetch.offset, bytes, size, error));
    }
    return file_sync(&file, error) ?: files_sync_parent(path, error);
}

/* The manifest comes last. An erasure changes it too, so if it is the one that was listed, the data belongs
 * to it. */
static PsStatus fetch_entry(PsDiskCopier *copier, const char *job, const PsListed *listed,
                            const char *directory, PsError *error)
{
    TRY(files_remove(directory, error));
    TRY(files_make_directory(directory, error));
    TRY(fetch_file(copier, job, listed->id, directory, false, error));
    TRY(fetch_file(copier, job, listed->id, directory, true, error));
    g_autoptr(PsManifest) manifest = NULL;
    PsStatus status = manifest_read(directory, listed->id, &manifest, error);
    if (status == PS_IO)
        return status;
    if (status != PS_OK || manifest->checksum != listed->checksum)
        return error_set(error, PS_NOT_FOUND, "its manifest has changed, or is damaged");
    return check_running(copier, error);
}

/* `own` is the entry of that id which the standby has, or NULL. */
static PsStatus replace_entry(PsDiskCopier *copier, const char *job, const PsListed *listed,
                              const PsCheckpointDir *dir, const PsCheckpointEntry *own, PsError *error)
{
    g_autofree char *partial = checkpoint_dir_entry_path(dir->directory, listed->id, CHECKPOINT_PARTIAL);
    g_autofree char *done = checkpoint_dir_entry_path(dir->directory, listed->id, listed->state);
    g_autofree char *marker = g_build_filename(partial, ABANDONED_FILE, NULL);
    PsStatus status = fetch_entry(copier, job, listed, partial, error);
    if (status == PS_OK && listed->abandoned)
        status = files_put(marker, "", 0, error);
    if (status == PS_OK && own)
        status = files_remove(own->directory, error);
    status = status ?: files_rename(partial, done, error);
    if (status != PS_OK)
        files_remove(partial, &(PsError){0});
    return status;
}

static PsStatus copy_entry(PsDiskCopier *copier, const PsJobFiles *files, const PsListed *listed,
                           PsCheckpointDir *dir, PsError *error)
{
    if (listed->state >= CHECKPOINT_PARTIAL || !listed->id || listed->id > MAX_CHECKPOINT_ID)
        return error_set(error, PS_PROTOCOL, "the primary lists a checkpoint that cannot be");
    TRY(check_running(copier, error));
    PsCheckpointEntry *own = NULL;
    checkpoint_dir_find(dir, listed->id, &own, error);
    if (listed->checksum && !(own && own->manifest && own->manifest->checksum == listed->checksum)) {
        index_note_begun(files->index, listed->id, (PsBase){0});
        PsStatus status = replace_entry(copier, job_name(files->job), listed, dir, own, error);
        return status == PS_NOT_FOUND
                   ? error_prefix(error,
                                  "checkpoint %" PRIu64 " cannot be read on the primary; mend it or drop it",
                                  listed->id)
                   : status;
    }
    if (!own)
        return PS_OK;
    if (own->state != listed->state)
        TRY(checkpoint_dir_move(dir, own, listed->state, error));
    g_autofree char *marker = g_build_filename(own->directory, ABANDONED_FILE, NULL);
    if (own->abandoned == (bool)listed->abandoned)
        return PS_OK;
    return listed->abandoned ? files_put(marker, "", 0, error) : files_remove(marker, error);
}

/* ---- One job ---- */

static bool is_listed(const PsListedJob *listed, const PsCheckpointEntry *entry)
{
    for (size_t i = 0; i < listed->n_checkpoints; i++)
        if (listed->checkpoints[i]->id == entry->id)
            return entry->state != CHECKPOINT_PARTIAL;
    return false;
}

/* The oldest is copied first and the newest removed first, so that no checkpoint lacks its parent meanwhile.
 */
static PsStatus copy_entries(PsDiskCopier *copier, const PsJobFiles *files, const PsListedJob *listed,
                             PsCheckpointDir *dir, PsError *error)
{
    TRY(job_files_read(files, dir, error));
    for (size_t i = listed->n_checkpoints; i-- > 0;)
        TRY(copy_entry(copier, files, listed->checkpoints[i], dir, error));
    checkpoint_dir_clear(dir);
    *dir = (PsCheckpointDir){0};
    TRY(job_files_read(files, dir, error));
    TRY(check_running(copier, error));
    if (!listed->n_checkpoints && dir->entries->len)
        return checkpoint_dir_drop_all(dir, error);
    for (size_t i = 0; i < dir->entries->len;) {
        TRY(check_running(copier, error));
        if (is_listed(listed, dir->entries->pdata[i]))
            i++;
        else
            TRY(checkpoint_dir_remove(dir, dir->entries->pdata[i], error));
    }
    return PS_OK;
}

/* Adds the job's directory to `kept`. */
static PsStatus copy_job(PsDiskCopier *copier, const PsListedJob *listed, GHashTable *kept, PsError *error)
{
    TRY(text_check_name("job", listed->name, error));
    PsJob *job = engine_adopt_job(checkpoints_engine(copier->checkpoints), listed->name);
    PsJobFiles as_listed = *checkpoints_files(copier->checkpoints, job), *files = &as_listed;
    as_listed.n_shards = copier->last_page->shards;
    g_hash_table_add(kept, job_files_path(files));
    g_auto(PsCheckpointDir) dir = {0}, after = {0};
    PsStatus status = copy_entries(copier, files, listed, &dir, error);
    if (job_files_read(files, &after, &(PsError){0}) == PS_OK)
        index_update(files->index, &after);
    return status == PS_OK ? PS_OK : error_prefix(error, "job '%s'", listed->name);
}

static void copy_followers(PsDiskCopier *copier, const PsListedJob *listed)
{
    PsKnownFollowers *known = checkpoints_known_followers(copier->checkpoints);
    g_autoptr(GHashTable) addresses = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < listed->n_followers; i++) {
        PsKnownFollower follower = {listed->name, listed->followers[i]->address, listed->followers[i]->disk};
        g_hash_table_add(addresses, follower.address);
        known_followers_add(known, &follower, &(PsError){0});
    }
    g_autoptr(GPtrArray) own = known_followers_list(known, listed->name);
    for (size_t i = 0; i < own->len; i++)
        if (!g_hash_table_contains(addresses, ((PsKnownFollower *)own->pdata[i])->address))
            known_followers_forget(known, listed->name, ((PsKnownFollower *)own->pdata[i])->address);
}

/* ---- The directory ---- */

static PsStatus drop_others(PsDiskCopier *copier, GHashTable *kept, PsError *error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    TRY(data_dir_list(copier->checkpoints, copier->last_page->shards, paths, error));
    for (size_t i = 0; i < paths->len; i++) {
        g_auto(PsCheckpointDir) dir = {0};
        if (!g_hash_table_contains(kept, paths->pdata[i]))
            TRY(check_running(copier, error) ?: checkpoint_dir_read(&dir, paths->pdata[i], error) ?: checkpoint_dir_drop_all(&dir, error));
    }
    return PS_OK;
}

static PsStatus find_earlier_jobs(PsDiskCopier *copier, PsError *error)
{
    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GHashTable) names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    TRY(data_layout_list_earlier_jobs(checkpoints_settings(copier->checkpoints)->directory, paths, error));
    g_array_set_size(copier->earlier_jobs, 0);
    for (size_t i = 0; i < paths->len; i++) {
        char *name = g_path_get_basename(paths->pdata[i]);
        uint64_t hash = hash_name(name);
        if (g_hash_table_add(names, name))
            g_array_append_val(copier->earlier_jobs, hash);
    }
    return PS_OK;
}

static PsStatus copy_all(PsDiskCopier *copier, const GPtrArray *jobs, PsDiskVersion version, PsError *error)
{
    PsDiskState *disk = checkpoints_disk(copier->checkpoints);
    LOCK(disk_state_copy_lock(disk));
    TRY(check_running(copier, error));
    if (disk_state_version(disk).line != version.line) /* so that what it copies is known as this pair's */
        TRY(disk_state_adopt(disk, (PsDiskVersion){.line = version.line}, error));
    g_autoptr(GHashTable) kept = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < jobs->len; i++)
        TRY(copy_job(copier, jobs->pdata[i], kept, error));
    TRY(drop_others(copier, kept, error));
    const PsMapRecord *record = copier->last_page->map;
    if (record)
        TRY(map_record_check(record, error) ?: map_file_write(copier->checkpoints, record, error));
    return find_earlier_jobs(copier, error) ?: disk_state_adopt(disk, version, error);
}

/* `pages` owns what `jobs` gets. */
static PsStatus list_all(PsDiskCopier *copier, Ps__V1__DiskRequest request, GPtrArray *pages, GPtrArray *jobs,
                         PsDiskVersion *versionp, PsError *error)
{
    for (bool ends = false; !ends;) {
        GPtrArray *answers = NULL;
        TRY(ask(copier, request, &ps__v1__disk_listing__descriptor, &answers, error));
        g_ptr_array_add(pages, answers);
        const Ps__V1__DiskListing *page = copier->last_page = answers->pdata[0];
        if (pages->len == 1)
            *versionp = disk_version_of_message(page->version);
        for (size_t i = 0; i < page->n_jobs; i++)
            g_ptr_array_add(jobs, page->jobs[i]);
        ends = page->ends || !page->n_jobs;
        ps__v1__disk_request__init(&request);
        request.after = ends ? request.after : page->jobs[page->n_jobs - 1]->name;
    }
    return PS_OK;
}

/* Tells the primary how the last round went, waits for a listing, and copies that. `failure` is that of the
 * last round. */
static void copy_next(PsDiskCopier *copier, PsError *failure)
{
    Ps__V1__DiskRequest request = PS__V1__DISK_REQUEST__INIT;
    request.has_copied = copier->has_copied;
    request.changes = copier->copied.n_changes;
    request.failure = failure->message;
    request.earlier_jobs = (uint64_t *)copier->earlier_jobs->data;
    request.n_earlier_jobs = copier->earlier_jobs->len;
    g_autoptr(GPtrArray) pages = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref),
                         jobs = g_ptr_array_new();
    PsDiskVersion version = {0};
    PsError error;
    if (list_all(copier, request, pages, jobs, &version, &error) != PS_OK) {
        copier->trouble(copier->object, error.message);
        g_usleep(copier->is_stopped ? 0 : RETRY);
        return;
    }
    for (size_t i = 0; i < jobs->len; i++)
        copy_followers(copier, jobs->pdata[i]);
    if (!copier->has_copied || memcmp(&version, &copier->copied, sizeof version) != 0) {
        PsStatus status = copy_all(copier, jobs, version, &error);
        copier->has_copied = status == PS_OK;
        copier->copied = version;
        copier->n_misses = status == PS_NOT_FOUND ? copier->n_misses + 1 : 0;
        bool tries_again = copier->n_misses && copier->n_misses < MAX_MISSES;
        *failure = status == PS_OK || tries_again ? (PsError){0} : error;
        if (tries_again)
            g_usleep(copier->n_misses * RETRY / 4);
    }
    copier->trouble(copier->object, failure->message);
}

static void *run(void *object)
{
    PsDiskCopier *copier = object;
    g_autoptr(GArray) earlier_jobs = g_array_new(false, false, sizeof(uint64_t));
    copier->earlier_jobs = earlier_jobs;
    for (PsError failure = {0}; !copier->is_stopped;)
        copy_next(copier, &failure);
    return NULL;
}

PsStatus disk_copier_start(PsCheckpoints *checkpoints, const char *primary, PsCopierTrouble trouble,
                           void *object, PsDiskCopier **copierp, PsError *error)
{
    g_autofree PsDiskCopier *copier = g_new(PsDiskCopier, 1);
    *copier = (PsDiskCopier){.checkpoints = checkpoints, .trouble = trouble, .object = object};
    PsConfig config;
    TRY(partner_config_init(&config, primary, DEFAULT_JOB, error));
    config.interrupted = is_stopped;
    config.userdata = copier;
    TRY(client_of_config(config, NULL, &copier->client, error));
    if (!thread_start(&copier->thread, "psd-copy", run, copier)) {
        client_free(copier->client);
        return error_set(error, PS_EXHAUSTED, "the system refused a thread");
    }
    *copierp = g_steal_pointer(&copier);
    return PS_OK;
}

void disk_copier_stop(PsDiskCopier *copier)
{
    copier->is_stopped = true;
}

void disk_copier_free(PsDiskCopier *copier)
{
    disk_copier_stop(copier);
    pthread_join(copier->thread, NULL);
    client_free(copier->client);
    g_free(copier);
}
