/* A dense variable's blocks on a follower, in two versions. All is as for a table in mirror_rows.h. A block
 * that has never been staged reads as its initial values. */
#pragma once

#include "server/mirror/view.h"

typedef struct PsMirrorBlocks PsMirrorBlocks;

PsMirrorBlocks *mirror_blocks_new(uint32_t n_places, PsBudget *budget, PsGrace *grace);
void mirror_blocks_free(PsMirrorBlocks *blocks);

/* The selection has been located. */
void mirror_blocks_read(const PsMirrorBlocks *blocks, const PsView *view, const PsSelection *selection,
                        void *values);
/* As it was when a checkpoint ended this epoch. */
void mirror_blocks_read_saved(const PsMirrorBlocks *blocks, const PsView *view, const PsSelection *selection,
                              uint32_t epoch, void *values);

PsStatus mirror_blocks_stage(PsMirrorBlocks *blocks, uint32_t place, const void *values, size_t size,
                             PsError *error);
void mirror_blocks_abandon(PsMirrorBlocks *blocks);
void mirror_blocks_settle(PsMirrorBlocks *blocks, PsSettling settling);
