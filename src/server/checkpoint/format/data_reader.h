/* Reads one shard's part of a checkpoint, one variable after the other: what the manifest says of the
 * variable, and its batches from the data file. Its memory does not depend on the number of variables. One
 * thread at a time. */
#pragma once

#include "server/base/budget.h"
#include "server/checkpoint/format/manifest.h"

/* Checks that the part's data file is there, with its size and header. The header is read only if this
 * process has not yet seen the file as it now is (manifest_cache.h). */
PsStatus data_file_check(const PsManifest *manifest, PsError *error);

typedef struct PsDataReader PsDataReader;

/* Checks the data file's size and header, and goes to the first variable. The manifest must outlive the
 * reader. `states` is as for manifest_reader_open(). `budget` may be NULL. */
PsStatus data_reader_open(const PsManifest *manifest, GHashTable *states, PsBudget *budget,
                          PsDataReader **readerp, PsError *error);
void data_reader_free(PsDataReader *reader);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsDataReader, data_reader_free)

/* The current variable, until the reader advances. NULL at the end, where the manifest's checksum has held.
 */
const PsSavedVariable *data_reader_variable(const PsDataReader *reader);
PsStatus data_reader_advance(PsDataReader *reader, PsError *error);

typedef struct {
    PsStatus (*take)(void *object, PsBatch *batch,
                     PsError *error); /* which may change the batch's contents */
    void *object;
    bool concurrent; /* several threads may run take() at once */
} PsBatchSink;

/* Hands the current variable's batches to `sink`, if that is not NULL: the admission counts, the removals,
 * and then the blocks or rows. Damage may show only after the last. */
PsStatus data_reader_read(PsDataReader *reader, const PsBatchSink *sink, PsError *error);
