#include "common/wire/batch.h"

void layout_add(PsLayout *layout, const char *name, PsDtype dtype, size_t columns)
{
    PsPlane *plane = &layout->planes[layout->n_planes++];
    *plane = (PsPlane){.dtype = dtype, .columns = columns};
    g_strlcpy(plane->name, name, sizeof plane->name);
}

PsBatch *batch_new(const PsDefinition *definition, const PsLayout *layout)
{
    PsLayout values = {1, {{.dtype = definition->dtype, .columns = definition->width}}};
    layout = layout ?: &values;
    size_t capacity = definition->width ? MAX(BLOCK_ELEMENTS / (definition->width + 3), 1) : 1;
    size_t offsets[MAX_PLANES + 1] = {sizeof(PsBatch) + capacity * sizeof(int64_t)};
    for (size_t i = 0; i < layout->n_planes; i++) {
        size_t room = capacity * plane_size(&layout->planes[i], MIN(definition->n_elements, BLOCK_ELEMENTS));
        offsets[i + 1] = offsets[i] + (room + 7) / 8 * 8;
    }
    size_t size = offsets[layout->n_planes] + capacity * sizeof(uint32_t);
    PsBatch *batch = g_malloc(size);
    *batch = (PsBatch){.keys = (int64_t *)(batch + 1), .capacity = capacity, .allocated = size};
    for (size_t i = 0; i < layout->n_planes; i++)
        batch->planes[i] = (uint8_t *)batch + offsets[i];
    batch->updates = (uint32_t *)((uint8_t *)batch + offsets[layout->n_planes]);
    return batch;
}
