#include "server/base/lineage.h"

void lineage_add(PsLineage *lineage, PsPredecessor predecessor)
{
    if (lineage->n_predecessors == MAX_PREDECESSORS)
        memmove(lineage->predecessors, lineage->predecessors + 1,
                --lineage->n_predecessors * sizeof predecessor);
    lineage->predecessors[lineage->n_predecessors++] = predecessor;
}

const PsPredecessor *lineage_find(const PsLineage *lineage, uint64_t start)
{
    for (uint32_t i = lineage->n_predecessors; i-- > 0;)
        if (lineage->predecessors[i].start == start)
            return &lineage->predecessors[i];
    return NULL;
}

void image_lineage(PsImage *image, PsLineage *lineage)
{
    IMAGE_NUMBER(image, lineage->origin);
    IMAGE_UP_TO(image, lineage->n_predecessors, MAX_PREDECESSORS);
    for (uint32_t i = 0; i < lineage->n_predecessors; i++) {
        IMAGE_NUMBER(image, lineage->predecessors[i].start);
        IMAGE_NUMBER(image, lineage->predecessors[i].last_cut);
        IMAGE_NUMBER(image, lineage->predecessors[i].is_certain);
    }
}
