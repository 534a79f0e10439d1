#include "common/wire/batch.h"

void layout_add(PsLayout *layout, const char *name, PsDtype dtype, size_t columns)
{
    layout->planes[layout->n_planes++] =
        (PsPlane){.name = name, .dtype = dtype, .columns = (uint32_t)columns};
}

size_t layout_find(const PsLayout *layout, const char *name)
{
    for (size_t i = 1; i < layout->n_planes; i++)
        if (g_str_equal(layout->planes[i].name, name))
            return i;
    return 0;
}

void batch_move(PsBatch *batch, size_t from, size_t to)
{
    if (from == to)
        return;
    batch->keys[to] = batch->keys[from];
    if (batch->updates)
        batch->updates[to] = batch->updates[from];
    for (size_t i = 0; i < MAX_PLANES && batch->planes[i]; i++) {
        size_t size = batch->sizes[i] / batch->n_keys;
        memcpy(batch->planes[i] + to * size, batch->planes[i] + from * size, size);
    }
}

void batch_truncate(PsBatch *batch, size_t n_keys)
{
    for (size_t i = 0; i < MAX_PLANES; i++)
        batch->sizes[i] = batch->sizes[i] / batch->n_keys * n_keys;
    batch->n_keys = n_keys;
}

PsBatch *batch_new(const PsDefinition *definition, const PsLayout *layout)
{
    return batch_new_sized(definition, layout, SIZE_MAX);
}

PsBatch *batch_new_for_keys(size_t n_keys)
{
    size_t capacity = CLAMP(n_keys, 1, BLOCK_ELEMENTS / 4),
           size = sizeof(PsBatch) + capacity * sizeof(int64_t);
    PsBatch *batch = g_malloc(size);
    *batch = (PsBatch){.keys = (int64_t *)(batch + 1), .capacity = capacity, .allocated = size};
    return batch;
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

/* Copies one shard's items, out of an array with one for each key, to `*nextp`, and moves that on. */
static void *gather(const PsRowPlan *plan, uint32_t shard, const void *items, size_t item_size,
                    uint8_t **nextp)
{
    uint8_t *share = *nextp;
    for (uint32_t entry = plan->starts[shard]; entry < plan->starts[shard + 1]; entry++, *nextp += item_size)
        memcpy(*nextp, (const uint8_t *)items + row_plan_last(plan, entry) * item_size, item_size);
    *nextp += -(uintptr_t)*nextp % sizeof(int64_t);
    return share;
}

PsBatch *batch_share(const PsBatch *batch, const PsRowPlan *plan, uint32_t shard)
{
    size_t n_keys = plan->starts[shard + 1] - plan->starts[shard],
           of_key = sizeof(int64_t) + sizeof(uint32_t);
    if (!n_keys)
        return NULL;
    for (size_t i = 0; i < MAX_PLANES; i++)
        of_key += batch->sizes[i] / batch->n_keys;
    size_t allocated = sizeof(PsBatch) + n_keys * of_key + (MAX_PLANES + 1) * sizeof(int64_t);
    PsBatch *share = g_malloc(allocated);
    uint8_t *next = (uint8_t *)(share + 1);
    *share = (PsBatch){.n_keys = n_keys,
                       .keys = gather(plan, shard, batch->keys, sizeof(int64_t), &next),
                       .capacity = n_keys,
                       .allocated = allocated,
                       .removes = batch->removes};
    share->updates = batch->updates ? gather(plan, shard, batch->updates, sizeof(uint32_t), &next) : NULL;
    for (size_t i = 0; i < MAX_PLANES; i++) {
        size_t size = batch->planes[i] ? batch->sizes[i] / batch->n_keys : 0;
        share->planes[i] = batch->planes[i] ? gather(plan, shard, batch->planes[i], size, &next) : NULL;
        share->sizes[i] = size * n_keys;
    }
    return share;
}
