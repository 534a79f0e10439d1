#include "server/checkpoint/format/checkpoint_dir.h"

#include <errno.h>
#include <sys/file.h>

#include "server/checkpoint/format/manifest_cache.h"
#include "server/checkpoint/format/manifest_reader.h"

#define DROPPED_ENDING ".dropped"

static const char *const endings[] = {[CHECKPOINT_COMMITTED] = "",
                                      [CHECKPOINT_SAVED] = ".saved",
                                      [CHECKPOINT_FINAL] = ".final",
                                      [CHECKPOINT_PARTIAL] = ".partial"};

char *checkpoint_dir_job_name(const char *job)
{
    g_autofree char *safe = g_strcanon(g_strndup(job, 64), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_", '_');
    return g_str_equal(safe, job) ? g_strdup(job) : g_strdup_printf("%s.%016" PRIx64, safe, hash_name(job));
}

char *checkpoint_dir_path_in(const char *job_directory, PsShard shard)
{
    return g_strdup_printf("%s/shard-%u-of-%u", job_directory, shard.index, shard.count);
}

char *checkpoint_dir_job_path(const char *data_directory, const char *job)
{
    g_autofree char *name = checkpoint_dir_job_name(job);
    return g_build_filename(data_directory, name, NULL);
}

char *checkpoint_dir_path(const char *data_directory, const char *job, PsShard shard)
{
    g_autofree char *job_directory = checkpoint_dir_job_path(data_directory, job);
    return checkpoint_dir_path_in(job_directory, shard);
}

bool checkpoint_dir_parse_name(const char *name, PsShard *shardp)
{
    g_auto(GStrv) words = g_strsplit(name, "-", -1);
    guint64 index = 0, count = 0;
    bool valid = g_strv_length(words) == 4 && g_str_equal(words[0], "shard") && g_str_equal(words[2], "of") &&
                 g_ascii_string_to_unsigned(words[3], 10, 1, MAX_SHARDS, &count, NULL) &&
                 g_ascii_string_to_unsigned(words[1], 10, 0, count - 1, &index, NULL);
    *shardp = (PsShard){(uint32_t)index, (uint32_t)count};
    return valid;
}

bool checkpoint_dir_parse_leftover(const char *name, PsShard *shardp)
{
    size_t ending = g_str_has_suffix(name, DROPPED_ENDING) ? strlen(DROPPED_ENDING) : 0;
    g_autofree char *stem = g_strndup(name, strlen(name) - ending);
    return checkpoint_dir_parse_name(stem, shardp);
}

char *checkpoint_dir_lock_path(const char *data_directory, uint32_t shard)
{
    return g_strdup_printf("%s/shard-%u.lock", data_directory, shard);
}

bool checkpoint_dir_is_in_use(const char *data_directory, uint32_t shard)
{
    g_autofree char *path = checkpoint_dir_lock_path(data_directory, shard);
    g_auto(PsFile) lock = FILE_CLOSED;
    return file_open(&lock, path, &(PsError){0}) == PS_OK && flock(lock.fd, LOCK_SH | LOCK_NB) != 0 &&
           errno == EWOULDBLOCK;
}

char *checkpoint_dir_entry_path(const char *directory, uint64_t id, PsCheckpointState state)
{
    return g_strdup_printf("%s/%010" PRIu64 "%s", directory, id, endings[state]);
}

bool checkpoint_dir_parse_entry(const char *name, uint64_t *idp, PsCheckpointState *statep)
{
    *idp = g_ascii_strtoull(name, NULL, 10);
    for (*statep = 0; strspn(name, G_CSET_DIGITS) == 10 && *statep <= CHECKPOINT_PARTIAL; ++*statep)
        if (g_str_equal(name + 10, endings[*statep]))
            return true;
    return false;
}

static void free_entry(void *data)
{
    PsCheckpointEntry *entry = data;
    manifest_free(entry->manifest);
    g_free(entry->directory);
    g_free(entry);
}

static PsStatus read_entry(PsCheckpointDir *dir, uint64_t id, PsCheckpointState state, PsError *error)
{
    PsCheckpointEntry *entry = g_new(PsCheckpointEntry, 1);
    *entry = (PsCheckpointEntry){
        .id = id, .state = state, .directory = checkpoint_dir_entry_path(dir->directory, id, state)};
    g_ptr_array_add(dir->entries, entry);
    g_autofree char *marker = g_build_filename(entry->directory, ABANDONED_FILE, NULL);
    PsFileKind kind = FILE_ABSENT, marker_kind = FILE_ABSENT;
    TRY(files_look(entry->directory, &kind, error));
    if (kind == FILE_DIRECTORY)
        TRY(files_look(marker, &marker_kind, error));
    entry->abandoned = marker_kind != FILE_ABSENT;
    if (state == CHECKPOINT_PARTIAL ||
        manifest_read(entry->directory, id, &entry->manifest, &entry->problem) != PS_OK)
        return PS_OK;
    PsShard shard;
    g_autofree char *name = g_path_get_basename(dir->directory);
    checkpoint_dir_parse_name(name, &shard);
    if (entry->manifest->id != id || memcmp(&entry->manifest->shard, &shard, sizeof shard) != 0) {
        error_format(&entry->problem, PS_CORRUPT,
                     "%s/" MANIFEST_FILE " is that of another checkpoint or shard", entry->directory);
        g_clear_pointer(&entry->manifest, manifest_free);
    }
    return PS_OK;
}

static void forget_removed(const PsCheckpointDir *dir)
{
    g_autoptr(GHashTable) kept = g_hash_table_new(NULL, NULL);
    for (size_t i = 0; i < dir->entries->len; i++)
        g_hash_table_add(kept, GSIZE_TO_POINTER(((const PsCheckpointEntry *)dir->entries->pdata[i])->id));
    manifest_cache_forget(dir->directory, kept);
}

PsStatus checkpoint_dir_read(PsCheckpointDir *dir, const char *directory, PsError *error)
{
    *dir = (PsCheckpointDir){g_strdup(directory), g_ptr_array_new_with_free_func(free_entry)};
    g_autoptr(GPtrArray) names = NULL;
    TRY(files_list(directory, &names, error));
    for (size_t i = names->len; i-- > 0;) {
        uint64_t id = 0;
        PsCheckpointState state = 0;
        if (checkpoint_dir_parse_entry(names->pdata[i], &id, &state))
            TRY(read_entry(dir, id, state, error));
    }
    forget_removed(dir);
    return PS_OK;
}

void checkpoint_dir_clear(PsCheckpointDir *dir)
{
    g_clear_pointer(&dir->entries, g_ptr_array_unref);
    g_clear_pointer(&dir->directory, g_free);
}

PsStatus checkpoint_dir_find(const PsCheckpointDir *dir, uint64_t id, PsCheckpointEntry **entryp,
                             PsError *error)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (entry->id == id && entry->state != CHECKPOINT_PARTIAL) {
            *entryp = entry;
            return PS_OK;
        }
    }
    g_autofree char *path = checkpoint_dir_entry_path(dir->directory, id, CHECKPOINT_COMMITTED);
    return error_set(error, PS_NOT_FOUND, "%s is missing", path);
}

const PsCheckpointEntry *checkpoint_dir_newest(const PsCheckpointDir *dir, bool counts_abandoned)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        if ((counts_abandoned || !entry->abandoned) &&
            (entry->state == CHECKPOINT_COMMITTED || entry->state == CHECKPOINT_FINAL))
            return entry;
    }
    return NULL;
}

PsStatus checkpoint_dir_find_final(const PsCheckpointDir *dir, int64_t step, PsCheckpointEntry **entryp,
                                   PsError *error)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = *entryp = dir->entries->pdata[i];
        if (entry->state == CHECKPOINT_FINAL && !entry->abandoned && entry->manifest &&
            entry->manifest->step == step)
            return PS_OK;
    }
    return error_set(error, PS_NOT_FOUND, "%s has no final save of step %" PRId64, dir->directory, step);
}

PsStatus checkpoint_dir_chain(const PsCheckpointDir *dir, uint64_t id, GPtrArray **chainp, PsError *error)
{
    g_autoptr(GPtrArray) chain = g_ptr_array_new();
    do {
        PsCheckpointEntry *entry = NULL;
        TRY(checkpoint_dir_find(dir, id, &entry, error));
        if (!entry->manifest)
            return error_pass(error, &entry->problem);
        g_ptr_array_add(chain, entry->manifest);
        id = entry->manifest->parent;
    } while (id);
    *chainp = g_steal_pointer(&chain);
    return PS_OK;
}

PsStatus checkpoint_dir_move(PsCheckpointDir *dir, PsCheckpointEntry *entry, PsCheckpointState state,
                             PsError *error)
{
    if (entry->state == state)
        return PS_OK;
    g_autofree char *moved = checkpoint_dir_entry_path(dir->directory, entry->id, state);
    PsStatus status = files_rename(entry->directory, moved, error);
    if (status != PS_OK && !files_known_absent(entry->directory)) /* otherwise only the fsync failed */
        return status;
    entry->state = state;
    g_free(entry->directory);
    entry->directory = g_steal_pointer(&moved);
    if (entry->manifest) {
        g_free(entry->manifest->directory);
        entry->manifest->directory = g_strdup(entry->directory);
    }
    return status;
}

PsStatus checkpoint_dir_remove(PsCheckpointDir *dir, PsCheckpointEntry *entry, PsError *error)
{
    TRY(checkpoint_dir_move(dir, entry, CHECKPOINT_PARTIAL, error));
    TRY(files_remove(entry->directory, error));
    g_ptr_array_remove(dir->entries, entry);
    return PS_OK;
}

PsStatus checkpoint_dir_finish_dropping(const char *directory, PsError *error)
{
    g_autofree char *dropped = g_strconcat(directory, DROPPED_ENDING, NULL);
    return files_remove(dropped, error);
}

PsStatus checkpoint_dir_drop_all(PsCheckpointDir *dir, PsError *error)
{
    g_autofree char *dropped = g_strconcat(dir->directory, DROPPED_ENDING, NULL);
    TRY(checkpoint_dir_finish_dropping(dir->directory, error));
    manifest_cache_forget(dir->directory, NULL);
    PsStatus status =
        files_known_absent(dir->directory) ? PS_OK : files_rename(dir->directory, dropped, error);
    if (files_known_absent(dir->directory))
        g_ptr_array_set_size(dir->entries, 0);
    return status ?: checkpoint_dir_finish_dropping(dir->directory, error);
}

PsStatus checkpoint_dir_go_back_to(PsCheckpointDir *dir, PsCheckpointEntry *chosen, PsError *error)
{
    /* The newest is marked last, so that a crash on the way changes nothing. */
    for (size_t i = dir->entries->len; i-- > 0;) {
        PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (entry->id < chosen->id || entry->abandoned == (entry != chosen))
            continue;
        g_autofree char *marker = g_build_filename(entry->directory, ABANDONED_FILE, NULL);
        TRY(entry == chosen ? files_remove(marker, error) : files_put(marker, "", 0, error));
        entry->abandoned = entry != chosen;
    }
    return PS_OK;
}

PsStatus checkpoint_dir_check_unneeded(const PsCheckpointDir *dir, const PsCheckpointEntry *entry,
                                       PsError *error)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *other = dir->entries->pdata[i];
        if (other->manifest && other->manifest->parent == entry->id)
            return error_set(error, PS_CONFLICT, "checkpoint %" PRIu64 " builds on it", other->id);
        if (other->id > entry->id && other->problem.status == PS_IO)
            return error_set(error, PS_IO, "checkpoint %" PRIu64 " may build on it: %s", other->id,
                             other->problem.message);
    }
    return PS_OK;
}

PsStatus checkpoint_dir_sweep(PsCheckpointDir *dir, uint64_t committed, PsError *error)
{
    bool has_newer = false;
    for (size_t i = 0; i < dir->entries->len;) {
        PsCheckpointEntry *entry = dir->entries->pdata[i];
        bool waits = entry->state == CHECKPOINT_SAVED && entry->manifest && !entry->abandoned;
        if (waits && entry->id == committed)
            TRY(checkpoint_dir_move(dir, entry, CHECKPOINT_COMMITTED, error));
        bool left_over = waits && has_newer && entry->id > committed &&
                         checkpoint_dir_check_unneeded(dir, entry, &(PsError){0}) == PS_OK;
        has_newer |= waits;
        if (left_over || entry->state == CHECKPOINT_PARTIAL)
            TRY(checkpoint_dir_remove(dir, entry, error));
        else
            i++;
    }
    return PS_OK;
}

PsStatus checkpoint_dir_prune(PsCheckpointDir *dir, unsigned n_kept, PsError *error)
{
    g_autoptr(GHashTable) parents = g_hash_table_new(NULL, NULL);
    unsigned n_committed = 0, n_unnamed = 0;
    bool has_head = false;
    for (size_t i = 0; i < dir->entries->len;) {
        PsCheckpointEntry *entry = dir->entries->pdata[i];
        const PsManifest *manifest = entry->manifest;
        if (entry->problem.status == PS_IO) /* the entry may be good, and build on any older one */
            return error_pass(error, &entry->problem);
        bool keep = entry->state != CHECKPOINT_PARTIAL;
        if (keep && manifest) { /* an unreadable entry is left for a person to look at */
            bool committed = entry->state == CHECKPOINT_COMMITTED;
            bool head = !has_head && !entry->abandoned && entry->state != CHECKPOINT_SAVED;
            /* A saved entry may be committed on other shards, or be about to be. */
            keep = committed ? *manifest->name || n_unnamed++ < n_kept
                             : entry->state == CHECKPOINT_SAVED && n_committed < 2;
            keep |= head || g_hash_table_contains(parents, GSIZE_TO_POINTER(entry->id));
            has_head |= head;
            n_committed += committed;
        }
        if (keep && manifest)
            g_hash_table_add(parents, GSIZE_TO_POINTER(manifest->parent));
        if (keep)
            i++;
        else
            TRY(checkpoint_dir_remove(dir, entry, error));
    }
    return PS_OK;
}
