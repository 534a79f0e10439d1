#include "server/checkpoint/disk_state.h"

#include "server/checkpoint/format/files.h"

#define GROUP "version"
#define PATIENCE_SECONDS 120 /* with a standby that asks for nothing */

struct PsDiskState {
    char *path;                /* NULL without a data directory */
    pthread_mutex_t copy_lock; /* taken first */
    pthread_mutex_t file_lock; /* taken next, and held while the file is written */

    pthread_mutex_t lock; /* guards the rest */
    PsDiskVersion version;
    bool has_term;
    PsWaitQueue listers;
    PsCopying copying;
    pthread_cond_t has_news;
    uint64_t n_requests;
    bool has_copied;
    uint64_t n_copied, n_tried;
    char *failure; /* of the last try */
    uint64_t *earlier_jobs;
    size_t n_earlier_jobs;
};

PsDiskState *disk_state_new(void)
{
    PsDiskState *disk = g_new(PsDiskState, 1);
    *disk = (PsDiskState){.copy_lock = PTHREAD_MUTEX_INITIALIZER,
                          .file_lock = PTHREAD_MUTEX_INITIALIZER,
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_news = PTHREAD_COND_INITIALIZER};
    return disk;
}

void disk_state_free(PsDiskState *disk)
{
    wait_queue_wake(&disk->listers);
    g_free(disk->path);
    g_free(disk->failure);
    g_free(disk->earlier_jobs);
    g_free(disk);
}

PsStatus disk_state_open(PsDiskState *disk, const char *directory, uint32_t shard, PsError *error)
{
    disk->path = g_strdup_printf("%s/pair-%u.version", directory, shard);
    g_autoptr(GKeyFile) file = NULL;
    TRY(files_read_keys(disk->path, &file, error));
    if (!file)
        return PS_OK;
    disk->version = (PsDiskVersion){.line = g_key_file_get_uint64(file, GROUP, "line", NULL),
                                    .term = g_key_file_get_uint64(file, GROUP, "term", NULL),
                                    .n_changes = g_key_file_get_uint64(file, GROUP, "changes", NULL),
                                    .last_alone = g_key_file_get_uint64(file, GROUP, "last-alone", NULL),
                                    .n_copied = g_key_file_get_uint64(file, GROUP, "copied", NULL)};
    return disk->version.line ? PS_OK : error_set(error, PS_CORRUPT, "%s lacks its line", disk->path);
}

PsDiskVersion disk_state_version(PsDiskState *disk)
{
    LOCK(&disk->lock);
    return disk->version;
}

/* With the file locked. */
static PsStatus write_version(PsDiskState *disk, PsDiskVersion version, PsError *error)
{
    if (!disk->path || !version.line)
        return PS_OK;
    g_autofree char *text =
        g_strdup_printf("[" GROUP "]\nline=%" PRIu64 "\nterm=%" PRIu64 "\nchanges=%" PRIu64
                        "\nlast-alone=%" PRIu64 "\ncopied=%" PRIu64 "\n",
                        version.line, version.term, version.n_changes, version.last_alone, version.n_copied);
    return files_replace(disk->path, text, strlen(text), error);
}

static PsStatus write_file(PsDiskState *disk, PsError *error)
{
    LOCK(&disk->file_lock);
    return write_version(disk, disk_state_version(disk), error);
}

/* ---- On a primary ---- */

void disk_state_begin_term(PsDiskState *disk, uint64_t term)
{
    LOCK(&disk->lock);
    disk->version.line = disk->version.line ?: random_identity();
    disk->version.term = MAX(disk->version.term, term);
    disk->has_term = true;
}

PsStatus disk_state_found(PsDiskState *disk, PsError *error)
{
    disk_state_begin_term(disk, 0);
    return write_file(disk, error);
}

void disk_state_await_turn(PsDiskState *disk)
{
    LOCK(&disk->copy_lock);
}

static uint64_t count_change(PsDiskState *disk)
{
    LOCK(&disk->lock);
    return ++disk->version.n_changes;
}

/* Returns whether that is news. */
static bool note_if_alone(PsDiskState *disk, uint64_t change)
{
    LOCK(&disk->lock);
    bool is_news = disk->copying < COPIES_AWAITED && disk->version.last_alone < change;
    if (is_news)
        disk->version.last_alone = change;
    return is_news;
}

static PsStatus await_copy(PsDiskState *disk, uint64_t change, PsError *error)
{
    LOCK(&disk->lock);
    wait_queue_wake(&disk->listers);
    while (disk->copying == COPIES_AWAITED && disk->n_copied < change) {
        if (disk->failure && disk->n_tried >= change)
            return error_set(error, PS_IO, "the standby could not copy it: %s", disk->failure);
        uint64_t n_requests = disk->n_requests;
        struct timespec end;
        clock_gettime(CLOCK_MONOTONIC, &end);
        end.tv_sec += PATIENCE_SECONDS;
        if (pthread_cond_clockwait(&disk->has_news, &disk->lock, CLOCK_MONOTONIC, &end) &&
            disk->n_requests == n_requests)
            return error_set(error, PS_IO, "the standby has copied nothing for %d s", PATIENCE_SECONDS);
    }
    return PS_OK;
}

PsStatus disk_state_publish(PsDiskState *disk, PsError *error)
{
    uint64_t change = count_change(disk);
    note_if_alone(disk, change);
    PsError failure;
    PsStatus written = write_file(disk, &failure);
    TRY(disk->path ? await_copy(disk, change, error) : PS_OK);
    if (note_if_alone(disk, change)) /* the standby was given up meanwhile */
        written = write_file(disk, &failure);
    return written == PS_OK ? PS_OK : error_pass(error, &failure);
}

void disk_state_set_copying(PsDiskState *disk, PsCopying copying)
{
    LOCK(&disk->lock);
    disk->copying = copying;
    if (copying == COPIES_AWAITED)
        return;
    disk->has_copied = false;
    disk->n_copied = 0;
    g_clear_pointer(&disk->failure, g_free);
    pthread_cond_broadcast(&disk->has_news);
}

PsCopying disk_state_copying(PsDiskState *disk)
{
    LOCK(&disk->lock);
    return disk->copying;
}

void disk_state_note_reading(PsDiskState *disk)
{
    LOCK(&disk->lock);
    disk->n_requests++;
}

void disk_state_note_copy(PsDiskState *disk, uint64_t n_changes, const char *failure)
{
    LOCK(&disk->lock);
    g_free(disk->failure);
    disk->failure = g_strdup(failure);
    disk->n_tried = n_changes;
    if (!failure) {
        disk->has_copied = true;
        disk->n_copied = n_changes;
    }
    pthread_cond_broadcast(&disk->has_news);
}

void disk_state_note_earlier(PsDiskState *disk, const uint64_t *jobs, size_t n_jobs)
{
    LOCK(&disk->lock);
    g_free(disk->earlier_jobs);
    disk->earlier_jobs = g_memdup2(jobs, n_jobs * sizeof *jobs);
    disk->n_earlier_jobs = n_jobs;
}

bool disk_state_copy_has_earlier(PsDiskState *disk, uint64_t job)
{
    LOCK(&disk->lock);
    for (size_t i = 0; disk->copying == COPIES_AWAITED && i < disk->n_earlier_jobs; i++)
        if (disk->earlier_jobs[i] == job)
            return true;
    return false;
}

bool disk_state_is_copied(PsDiskState *disk, bool wholly)
{
    LOCK(&disk->lock);
    return !disk->path || (disk->has_copied && (!wholly || disk->n_copied == disk->version.n_changes));
}

PsStatus disk_state_await_change(PsDiskState *disk, uint64_t n_changes, PsWaiter *waiter)
{
    LOCK(&disk->lock);
    return disk->version.n_changes == n_changes ? wait_queue_add(&disk->listers, waiter, 0) : PS_OK;
}

/* ---- On a standby ---- */

pthread_mutex_t *disk_state_copy_lock(PsDiskState *disk)
{
    return &disk->copy_lock;
}

PsStatus disk_state_adopt(PsDiskState *disk, PsDiskVersion version, PsError *error)
{
    version.last_alone = 0;
    version.n_copied = version.n_changes;
    LOCK(&disk->file_lock);
    {
        LOCK(&disk->lock);
        if (disk->has_term || memcmp(&disk->version, &version, sizeof version) == 0)
            return PS_OK;
    }
    TRY(write_version(disk, version, error));
    LOCK(&disk->lock);
    version.term = MAX(version.term, disk->has_term ? disk->version.term : 0);
    disk->version = version;
    return PS_OK;
}
