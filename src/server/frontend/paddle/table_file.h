/* A table on its way into a file, laid out as Paddle saves SelectedRows. A background thread writes it. Its
 * call owns the handle. */
#pragma once

#include "server/checkpoint/checkpoints.h"

typedef struct PsTableFile PsTableFile;

/* The file will be `path` under the job's directory "paddle". */
PsTableFile *table_file_start(PsCheckpoints *checkpoints, PsPart *table, const char *path);
/* Freeing an unfinished file removes it, and leaves an older file of that name as it was. */
void table_file_free(PsTableFile *file);

/* PS_PENDING until the file is on the disk. */
PsStatus table_file_await(PsTableFile *file, PsWaiter *waiter, PsError *error);
