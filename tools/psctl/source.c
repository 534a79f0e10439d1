#include "psctl/source.h"

#include <stdio.h>

#include "server/checkpoint/format/files.h"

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

PsStatus source_open(PsSource *source, char **directories, const char *job, PsError *error)
{
    *source = (PsSource){0};
    g_autofree char *job_name = checkpoint_dir_job_name(job);
    for (char **directory = directories; *directory; directory++) {
        g_autofree char *path = g_build_filename(*directory, job_name, NULL);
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
            return error_set(error, PS_NOT_FOUND, "%s has no checkpoint of job '%s'", *directory, job);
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
        fputs(
            "psctl: warning: the shards did not all stop at one step, so what they saved then is left out\n",
            stderr);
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
