#include "server/checkpoint/format/manifest_cache.h"

typedef struct {
    PsManifest *manifest;
    PsFileVersion manifest_version, data_version;
} PsCachedPart;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static GHashTable *shards; /* a shard's directory to a table of PsCachedPart by id */

static void free_part(void *object)
{
    PsCachedPart *part = object;
    manifest_free(part->manifest);
    g_free(part);
}

static GHashTable *parts_in(const char *shard_directory)
{
    if (!shards)
        shards = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_hash_table_unref);
    return g_hash_table_lookup(shards, shard_directory);
}

static PsCachedPart *find(const char *directory, uint64_t id)
{
    g_autofree char *shard_directory = g_path_get_dirname(directory);
    GHashTable *parts = parts_in(shard_directory);
    return parts ? g_hash_table_lookup(parts, GSIZE_TO_POINTER(id)) : NULL;
}

static PsCachedPart *find_same(const PsManifest *manifest)
{
    PsCachedPart *part = find(manifest->directory, manifest->id);
    return part && part->manifest->checksum == manifest->checksum ? part : NULL;
}

PsManifest *manifest_cache_find(const char *directory, uint64_t id, PsFileVersion version)
{
    LOCK(&lock);
    const PsCachedPart *part = find(directory, id);
    return part && file_versions_match(part->manifest_version, version)
               ? manifest_copy(part->manifest, directory)
               : NULL;
}

void manifest_cache_add(const PsManifest *manifest, PsFileVersion version)
{
    g_autofree char *shard_directory = g_path_get_dirname(manifest->directory);
    PsCachedPart *part = g_new(PsCachedPart, 1);
    *part = (PsCachedPart){.manifest = manifest_copy(manifest, NULL), .manifest_version = version};
    LOCK(&lock);
    GHashTable *parts = parts_in(shard_directory);
    if (!parts) {
        parts = g_hash_table_new_full(NULL, NULL, NULL, free_part);
        g_hash_table_insert(shards, g_steal_pointer(&shard_directory), parts);
    }
    g_hash_table_insert(parts, GSIZE_TO_POINTER(manifest->id), part);
}

bool manifest_cache_has_header(const PsManifest *manifest, PsFileVersion version)
{
    LOCK(&lock);
    const PsCachedPart *part = find_same(manifest);
    return part && file_versions_match(part->data_version, version);
}

void manifest_cache_add_header(const PsManifest *manifest, PsFileVersion version)
{
    LOCK(&lock);
    PsCachedPart *part = find_same(manifest);
    if (part)
        part->data_version = version;
}

static gboolean is_gone(void *id, void *part, void *kept)
{
    return !kept || !g_hash_table_contains(kept, id);
}

void manifest_cache_forget(const char *shard_directory, GHashTable *kept)
{
    LOCK(&lock);
    GHashTable *parts = parts_in(shard_directory);
    if (parts && g_hash_table_foreach_remove(parts, is_gone, kept) && !g_hash_table_size(parts))
        g_hash_table_remove(shards, shard_directory);
}
