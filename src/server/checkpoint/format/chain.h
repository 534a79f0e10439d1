/* Reading a checkpoint whole, from the manifests that checkpoint_dir_chain() gives: its own, and then its
 * ancestors'.
 */
#pragma once

#include "server/checkpoint/format/data_file.h"

/* Checks that the data files are there, with their sizes and headers. */
PsStatus chain_check_files(const GPtrArray *chain, PsError *error);
/* Reads every byte, and checks every checksum. */
PsStatus chain_verify(const GPtrArray *chain, PsError *error);

typedef struct {
    /* Called once for each of the checkpoint's variables, in order, before its batches. */
    PsStatus (*begin)(void *object, const PsSavedVariable *variable, PsError *error);
    PsBatchSink sink; /* whose object begin() gets too. A later link's batches overwrite an earlier one's. */
} PsChainReader;

PsStatus chain_read(const GPtrArray *chain, const PsChainReader *reader, PsError *error);
