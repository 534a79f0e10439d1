#include "server/checkpoint/batch.h"

PsBatch *batch_new(const PsDefinition *definition, size_t n_planes)
{
    size_t width = definition->width, capacity = width ? MAX(BLOCK_ELEMENTS / (width + 3), 1) : 1;
    size_t n_elements = width ? capacity * width : MIN(definition->n_elements, BLOCK_ELEMENTS);
    size_t plane_room = (n_elements * dtypes[definition->dtype].size + 7) / 8 * 8;
    size_t size = sizeof(PsBatch) + n_planes * plane_room + capacity * (sizeof(int64_t) + sizeof(uint32_t));
    PsBatch *batch = g_malloc(size);
    *batch = (PsBatch){.keys = (int64_t *)(batch + 1), .capacity = capacity, .allocated = size};
    uint8_t *next = (uint8_t *)(batch->keys + capacity);
    for (size_t i = 0; i < n_planes; i++, next += plane_room)
        batch->planes[i] = next;
    batch->updates = (uint32_t *)next;
    return batch;
}
