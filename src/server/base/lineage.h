/* The starts of psd that have been a shard's primary, one after the other, each taking over from the last.
 * With it a new primary can tell whether it has all that a client was told. It lies in the engine, and
 * changes only before the shard serves. */
#pragma once

#include "server/base/image.h"

#define MAX_PREDECESSORS 1024

typedef struct {
    uint64_t start;
    uint64_t last_cut; /* that its standby had */
    bool is_certain;   /* it is known that it gave no later answer */
} PsPredecessor;

typedef struct {
    uint64_t origin; /* the first start, which did not take over */
    uint32_t n_predecessors;
    PsPredecessor predecessors[MAX_PREDECESSORS]; /* the latest last */
} PsLineage;

void lineage_add(PsLineage *lineage, PsPredecessor predecessor);
/* NULL if that start is not among them. */
const PsPredecessor *lineage_find(const PsLineage *lineage, uint64_t start);
void image_lineage(PsImage *image, PsLineage *lineage);
