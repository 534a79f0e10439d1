/* The checkpoint files that this process has written, or has read and found sound. Every save, commit and
 * sweep looks at all of a shard's checkpoints; with this cache it opens their files but does not read them
 * again.
 *
 * An entry holds only while its file has the same version (files.h), so a file that was removed, replaced or
 * written to is noticed. Damage that the file system does not know of is found by verifying or loading, which
 * always read. A part is known by its shard's directory and its id, and stays known when it is renamed. Any
 * thread. */
#pragma once

#include "server/checkpoint/format/files.h"
#include "server/checkpoint/format/manifest.h"

/* A copy of the manifest in this directory, or NULL unless that version of its file is known. */
PsManifest *manifest_cache_find(const char *directory, uint64_t id, PsFileVersion version);
void manifest_cache_add(const PsManifest *manifest, PsFileVersion version);

/* Whether this version of the part's data file is known to have the header that the manifest describes. */
bool manifest_cache_has_header(const PsManifest *manifest, PsFileVersion version);
/* Does nothing unless the manifest is in the cache. */
void manifest_cache_add_header(const PsManifest *manifest, PsFileVersion version);

/* Forgets the parts in a shard's directory, except those whose ids are in the set `kept`, which may be NULL.
 */
void manifest_cache_forget(const char *shard_directory, GHashTable *kept);
