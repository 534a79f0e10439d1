#include "server/store/segment.h"

void segment_insert(PsSegment *segment, PsCell cell)
{
    PsCell *free = segment_home(segment, cell.tag);
    while (free->row)
        free = segment_after(segment, free);
    *free = cell;
    segment->n_used++;
}

PsStatus segment_reserve(PsSegment *segment, unsigned stagger, PsCharge *charge, PsError *error)
{
    if ((segment->n_used + 1) * UINT64_C(5) <= segment->n_cells * UINT64_C(4))
        return PS_OK;
    PsSegment grown = {.n_cells =
                           segment->n_cells < 64 ? segment->n_cells * 2 + 4 : segment->n_cells / 5 * 7};
    if (segment->n_cells == 124)
        grown.n_cells += stagger % 64;
    grown.cells = g_try_new0(PsCell, grown.n_cells);
    if (!grown.cells)
        return error_no_memory(error, grown.n_cells * sizeof(PsCell));
    for (uint32_t i = 0; i < segment->n_cells; i++)
        if (segment->cells[i].row)
            segment_insert(&grown, segment->cells[i]);
    charge_force(charge, (grown.n_cells - segment->n_cells) * sizeof(PsCell));
    segment_clear(segment);
    *segment = grown;
    return PS_OK;
}

void segment_clear(PsSegment *segment)
{
    g_free(segment->cells);
    *segment = (PsSegment){0};
}
