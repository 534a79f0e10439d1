/* Where things lie in a data directory or a backup: DATA/JOB/shard-I-of-N. Any thread. */
#pragma once

#include "common/base/error.h"
#include "common/wire/placement.h"

/* The checkpoints of earlier maps lie in directories of this name, with the version that came after them.
 * Each is laid out as a data directory. */
#define EARLIER_MAP_PREFIX "before-map."

/* Adds the paths of the jobs' directories. */
PsStatus data_layout_list_jobs(const char *directory, GPtrArray *jobs, PsError *error);
/* Adds the paths of all jobs' directories under earlier maps. */
PsStatus data_layout_list_earlier_jobs(const char *directory, GPtrArray *jobs, PsError *error);
/* Adds the paths of one job's directories under earlier maps. */
PsStatus data_layout_list_earlier(const char *directory, const char *job, GPtrArray *paths, PsError *error);
/* The PsShard of each directory of checkpoints in a job's directory. */
PsStatus data_layout_list_shards(const char *job_directory, GArray **shardsp, PsError *error);
