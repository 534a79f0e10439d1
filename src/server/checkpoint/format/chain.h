/* Reads a checkpoint whole. A *chain* is what checkpoint_dir_chain() gives: the checkpoint's own manifest,
 * and then those of its ancestors, each a *link*. Each `budget` below is charged for the buffers,
 * and may be NULL. */
#pragma once

#include "server/checkpoint/format/data_reader.h"

/* Checks that the data files are there, with their sizes and headers. */
PsStatus chain_check_files(const GPtrArray *chain, PsError *error);
/* Reads every byte, and checks every checksum. */
PsStatus chain_verify(const GPtrArray *chain, PsBudget *budget, PsError *error);

typedef struct {
    /* Called once for each of the checkpoint's variables, in order, before its batches. */
    PsStatus (*begin)(void *object, const PsSavedVariable *variable, PsError *error);
    PsBatchSink sink; /* begin() gets its object too. A newer link's batches overwrite an older link's. */
    PsBudget *budget;
    /* The sink gets each block or row once, as the checkpoint has it, and no removals or admission counts.
     * For that the keys of all links but a variable's oldest are kept in memory. It is not `concurrent`. */
    bool only_latest;
} PsChainReader;

/* Also fills in the trainers' states of the checkpoint's own manifest. Damage may show only after the last
 * batch. */
PsStatus chain_read(const GPtrArray *chain, const PsChainReader *reader, PsError *error);
