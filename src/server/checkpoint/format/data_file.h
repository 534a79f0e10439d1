/* The data file of one shard's part of a checkpoint, written and read in batches, with a checksum for each
 * tensor. One thread at a time. */
#pragma once

#include "server/checkpoint/format/manifest.h"

#define PACKED_TENSOR "psd.packed" /* the only one in a header that cannot name them all */

typedef struct PsDataFile PsDataFile;

/* Begins the file in the manifest's directory. The manifest has its variables and their counts, and must
 * outlive the data_file, which fills in the sizes and checksums. */
PsStatus data_file_create(PsManifest *manifest, PsDataFile **datap, PsError *error);
/* Batches may come in any order. */
PsStatus data_file_append(PsDataFile *data_file, size_t variable, const PsBatch *batch, PsError *error);
/* Returns once the data file and then the manifest are on the disk. */
PsStatus data_file_finish(PsDataFile *data_file, PsError *error);

/* Checks the file's size and header. */
PsStatus data_file_open(const PsManifest *manifest, PsDataFile **datap, PsError *error);

typedef struct {
    PsStatus (*take)(void *object, const PsBatch *batch, PsError *error);
    void *object;
    bool concurrent; /* it may be run by several threads at once */
} PsBatchSink;

/* Hands each of a variable's batches to `sink`, if that is not NULL. Damage may show only after the last. */
PsStatus data_file_read(PsDataFile *data_file, size_t variable, const PsBatchSink *sink, PsError *error);

void data_file_free(PsDataFile *data_file);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(PsDataFile, data_file_free)
