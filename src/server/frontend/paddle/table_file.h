/* A table on its way into a file, laid out as Paddle saves SelectedRows. It is written a little at a time, so
 * that a large one holds up no thread. Its call owns it. */
#pragma once

#include "server/engine/sessions/session.h"

typedef struct PsTableFile PsTableFile;

/* The observer knows the table as number 0. The file will be `path` under the job's directory "paddle". */
PsTableFile *table_file_new(const PsEngine *engine, PsSession *observer, size_t width, const char *path);
/* One that is unfinished leaves no file, and an older one as it was. */
void table_file_free(PsTableFile *file);

/* PS_PENDING means that there is more to do, at once. */
PsStatus table_file_advance(PsTableFile *file, PsError *error);
