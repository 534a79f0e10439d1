#include "common/wire/batch.h"

void layout_add(PsLayout *layout, const char *name, PsDtype dtype, size_t columns)
{
    layout->planes[layout->n_planes++] =
        (PsPlane){.name = name, .dtype = dtype, .columns = (uint32_t)columns};
}

PsBatch *batch_new(const PsDefinition *definition, const PsLayout *layout)
{
    return batch_new_sized(definition, layout, SIZE_MAX);
}

PsBatch *batch_new_sized(const PsDefinition *definition, const PsLayout *layout, size_t n_keys)
{
    PsLayout values = {1, {{.dtype = definition->dtype, .columns = (uint32_t)definition->width}}};
    layout = layout ?: &values;
    /* A full batch of rows, with their keys and update counts, is about as large as a block. */
    size_t most = definition->width ? BLOCK_ELEMENTS / (definition->width + 3) : 1;
    size_t capacity = MAX(MIN(n_keys, most), 1);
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
