/* Erasing ids from the checkpoints in a backup, or in the data directories of shards that are stopped. */
#pragma once

#include "client/api/erase.h"

/* As ps_erase_from(). */
PsStatus erase_files(const char *const *directories, const char *job, const char *table, const int64_t *ids,
                     size_t n_ids, PsErased *erased, PsError *error);
