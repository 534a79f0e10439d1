#include "manage/source.h"

#include "client/api/warnings.h"
#include "server/checkpoint/format/files.h"
#include "server/checkpoint/format/manifest_reader.h"

/* ---- Jobs ---- */

char *source_job_path(const char *directory, const char *job)
{
    g_autofree char *name = checkpoint_dir_job_name(job);
    return g_build_filename(directory, name, NULL);
}

/* A job's directory may have only a part of its name, so this asks a manifest. NULL if none can be read. */
static char *name_of_job(const char *job_directory)
{
    PsError ignored;
    g_autoptr(GPtrArray) shards = NULL;
    for (size_t i = 0; (shards || files_list(job_directory, &shards, &ignored) == PS_OK) && i < shards->len;
         i++) {
        g_autofree char *path = g_build_filename(job_directory, shards->pdata[i], NULL);
        g_auto(PsCheckpointDir) dir = {0};
        if (!checkpoint_dir_parse_name(shards->pdata[i], &(PsShard){0}) ||
            checkpoint_dir_read(&dir, path, &ignored) != PS_OK)
            continue;
        for (size_t j = 0; j < dir.entries->len; j++)
            if (((const PsCheckpointEntry *)dir.entries->pdata[j])->manifest)
                return g_strdup(((const PsCheckpointEntry *)dir.entries->pdata[j])->manifest->job);
    }
    return NULL;
}

GPtrArray *source_list_jobs(const char *directory)
{
    GPtrArray *jobs = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) names = NULL;
    if (files_list(directory, &names, &(PsError){0}) != PS_OK)
        return jobs;
    for (size_t i = 0; i < names->len; i++) {
        g_autofree char *path = g_build_filename(directory, names->pdata[i], NULL);
        char *job = name_of_job(path);
        if (job)
            g_ptr_array_add(jobs, job);
    }
    return jobs;
}

PsStatus source_report_no_job(const char *directory, const char *job, PsError *error)
{
    g_autoptr(GPtrArray) jobs = source_list_jobs(directory);
    g_autoptr(GString) others = g_string_new(NULL);
    for (size_t i = 0; i < jobs->len; i++)
        g_string_append_printf(others, "%s'%s'", i ? ", " : "; name the job to take from there, which has ",
                               (const char *)jobs->pdata[i]);
    return error_set(error, PS_NOT_FOUND, "%s has no checkpoint of job '%s'%s", directory, job, others->str);
}

/* ---- Choosing a checkpoint ---- */

static PsStatus add_dir(PsSource *source, const char *path, PsShard shard, PsError *error)
{
    if (!source->dirs) {
        source->n_shards = shard.count;
        source->dirs = g_new0(PsCheckpointDir, shard.count);
    }
    if (shard.count != source->n_shards)
        return error_set(error, PS_CONFLICT, "%s is one of %u shards, but others are of %u", path,
                         shard.count, source->n_shards);
    const char *earlier = source->dirs[shard.index].directory;
    if (earlier && !g_str_equal(earlier, path))
        return error_set(error, PS_CONFLICT, "%s and %s are the same shard", earlier, path);
    return earlier ? PS_OK : checkpoint_dir_read(&source->dirs[shard.index], path, error);
}

PsStatus source_open(PsSource *source, const char *const *directories, const char *job, PsError *error)
{
    *source = (PsSource){0};
    g_autofree char *job_name = checkpoint_dir_job_name(job);
    for (const char *const *directory = directories; *directory; directory++) {
        g_autofree char *path = source_job_path(*directory, job);
        g_autoptr(GPtrArray) names = NULL;
        TRY(files_list(path, &names, error));
        bool found = false;
        for (size_t i = 0; i < names->len; i++) {
            PsShard shard;
            if (!checkpoint_dir_parse_name(names->pdata[i], &shard))
                continue;
            g_autofree char *dir = g_build_filename(path, names->pdata[i], NULL);
            TRY(add_dir(source, dir, shard, error));
            found = true;
        }
        if (!found)
            return source_report_no_job(*directory, job, error);
    }
    for (uint32_t shard = 0; shard < source->n_shards; shard++)
        if (!source->dirs[shard].directory)
            return error_set(
                error, PS_NOT_FOUND,
                "%s/shard-%u-of-%u is in none of the directories; name every shard's data directory",
                job_name, shard, source->n_shards);
    return PS_OK;
}

void source_clear(PsSource *source)
{
    for (uint32_t shard = 0; shard < source->n_shards; shard++)
        checkpoint_dir_clear(&source->dirs[shard]);
    g_free(source->dirs);
}

/* What this shard's psd would load, if it saved that as it stopped. */
static const PsCheckpointEntry *final_of(const PsCheckpointDir *dir)
{
    for (size_t i = 0; i < dir->entries->len; i++) {
        const PsCheckpointEntry *entry = dir->entries->pdata[i];
        if (!entry->abandoned && (entry->state == CHECKPOINT_COMMITTED || entry->state == CHECKPOINT_FINAL))
            return entry->state == CHECKPOINT_FINAL ? entry : NULL;
    }
    return NULL;
}

static bool stopped_together(const PsSource *source)
{
    const PsCheckpointEntry *first = final_of(&source->dirs[0]);
    uint32_t n_finals = 0, n_agreeing = 0;
    for (uint32_t shard = 0; shard < source->n_shards; shard++) {
        const PsCheckpointEntry *final = final_of(&source->dirs[shard]);
        n_finals += final != NULL;
        /* One that cannot be read is chosen, so that it is named. */
        n_agreeing +=
            first && final &&
            (!first->manifest || !final->manifest || first->manifest->step == final->manifest->step);
    }
    if (n_finals && n_agreeing < source->n_shards)
        api_warn("the shards did not all stop at one step, so what they saved then is left out");
    return n_agreeing == source->n_shards;
}

/* The highest id that is wanted and committed on any shard, or 0. One that is asked for by its id may also
 * wait to be committed. */
static uint64_t find_committed(const PsSource *source, const char *name)
{
    guint64 named = 0, best = 0;
    if (name)
        g_ascii_string_to_unsigned(name, 10, 1, UINT64_MAX, &named, NULL);
    for (const PsCheckpointDir *dir = source->dirs; dir < source->dirs + source->n_shards; dir++) {
        for (size_t i = 0; i < dir->entries->len; i++) {
            const PsCheckpointEntry *entry = dir->entries->pdata[i];
            bool wanted = !name ? !entry->abandoned
                                : entry->id == named ||
                                      (entry->manifest && *name && g_str_equal(entry->manifest->name, name));
            bool counts = entry->state == CHECKPOINT_COMMITTED ||
                          (entry->state != CHECKPOINT_PARTIAL && entry->id == named);
            best = wanted && counts ? MAX(best, entry->id) : best;
        }
    }
    return best;
}

PsStatus source_choose(const PsSource *source, const char *name, GPtrArray **chainsp, PsError *error)
{
    bool finals = !name && stopped_together(source), has_final = false;
    uint64_t id = find_committed(source, name);
    if (!finals && !id)
        return error_set(error, PS_NOT_FOUND, "%s has no committed checkpoint%s%s", source->dirs[0].directory,
                         name ? " called " : "", name ?: "");
    g_autoptr(GPtrArray) chains = g_ptr_array_new_with_free_func((GDestroyNotify)g_ptr_array_unref);
    for (const PsCheckpointDir *dir = source->dirs; dir < source->dirs + source->n_shards; dir++) {
        GPtrArray *chain = NULL;
        TRY(checkpoint_dir_chain(dir, finals ? final_of(dir)->id : id, &chain, error));
        g_ptr_array_add(chains, chain);
        const PsManifest *first = ((GPtrArray *)chains->pdata[0])->pdata[0], *manifest = chain->pdata[0];
        PsCheckpointEntry *entry = NULL;
        TRY(checkpoint_dir_find(dir, manifest->id, &entry, error));
        has_final |= entry->state == CHECKPOINT_FINAL;
        if (has_final && manifest->step != first->step)
            return error_set(error, PS_CONFLICT, "%s and %s were saved apart, at different steps",
                             first->directory, manifest->directory);
        if (manifest->identity != first->identity && first->identity % 2 && manifest->identity % 2)
            return error_set(error, PS_CONFLICT, "%s and %s are of different jobs", first->directory,
                             manifest->directory);
    }
    *chainsp = g_steal_pointer(&chains);
    return PS_OK;
}

/* ---- Reading it ---- */

static PsStatus check_revisions(const PsManifest *manifest, GHashTable *revisions, PsError *error)
{
    g_autoptr(PsManifestReader) reader = NULL;
    TRY(manifest_reader_open(manifest, NULL, &reader, error));
    for (const PsSavedVariable *variable = NULL;;) {
        TRY(manifest_reader_next(reader, &variable, error));
        if (!variable)
            return PS_OK;
        const PsDefinition *definition = variable->definition;
        void *revision = GSIZE_TO_POINTER(definition->revision), *earlier = NULL;
        if (!g_hash_table_lookup_extended(revisions, definition->name, NULL, &earlier))
            g_hash_table_insert(revisions, g_strdup(definition->name), revision);
        else if (earlier != revision)
            return error_set(
                error, PS_CONFLICT,
                "%s was saved while not all shards had the last alteration of variable '%s'; choose "
                "another checkpoint, or start shards on these directories, run `psctl alter %s` and "
                "take a checkpoint",
                manifest->directory, definition->name, definition->name);
    }
}

PsStatus source_check_alike(const GPtrArray *chains, PsError *error)
{
    g_autoptr(GHashTable) revisions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t shard = 0; chains->len > 1 && shard < chains->len; shard++)
        TRY(check_revisions(source_manifest(chains, shard), revisions, error));
    return PS_OK;
}

void source_drop_expired(const PsManifest *manifest, const PsSavedVariable *variable, PsBatch *batch)
{
    const PsDefinition *definition = variable->definition;
    if (!definition_expires(definition) || batch_has_only_keys(batch))
        return;
    const uint32_t *steps = source_stamps(variable, batch, STEP_PLANE);
    const uint32_t *seconds = source_stamps(variable, batch, SECOND_PLANE);
    size_t n_kept = 0;
    for (size_t i = 0; i < batch->n_keys; i++)
        if (!(steps && stamp_has_expired(steps[i], (uint32_t)manifest->step, definition->expire_steps)) &&
            !(seconds &&
              stamp_has_expired(seconds[i], (uint32_t)manifest->uptime, definition->expire_seconds)))
            batch_move(batch, i, n_kept++);
    batch_truncate(batch, n_kept);
}

uint32_t *source_stamps(const PsSavedVariable *variable, const PsBatch *batch, const char *name)
{
    size_t plane = layout_find(variable->layout, name);
    return plane && batch->sizes[plane] == batch->n_keys * sizeof(uint32_t) ? (uint32_t *)batch->planes[plane]
                                                                            : NULL;
}
