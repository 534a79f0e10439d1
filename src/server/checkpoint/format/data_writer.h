/* Writes one shard's part of a checkpoint: the data file in batches, with a checksum for each tensor, and
 * then the manifest. One thread at a time. */
#pragma once

#include "server/base/budget.h"
#include "server/checkpoint/format/manifest.h"

typedef struct PsDataWriter PsDataWriter;

/* Begins the data file in the manifest's directory. The variables are sorted by name and have their counts.
 * The variables and the manifest must outlive the writer, which fills in their sizes and checksums. */
PsStatus data_writer_open(PsManifest *manifest, PsSavedVariable *variables, size_t n_variables,
                          PsBudget *budget, PsDataWriter **writerp, PsError *error);
void data_writer_free(PsDataWriter *writer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsDataWriter, data_writer_free)

/* Adds a batch to the variable with this index. Batches may come in any order. */
PsStatus data_writer_append(PsDataWriter *writer, size_t index, const PsBatch *batch, PsError *error);
/* Returns once the data file and then the manifest are on the disk. */
PsStatus data_writer_finish(PsDataWriter *writer, PsError *error);
