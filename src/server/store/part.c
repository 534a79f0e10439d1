#include "server/store/part.h"

#include "server/base/progress.h"
#include "server/store/dense/dense_storage.h"
#include "server/store/table/row_format.h"
#include "server/store/table/table_storage.h"

static PsStatus fill(PsPart *part, PsError *error)
{
    PsDefinition *definition = &part->definition;
    TRY(initializer_init(&part->initializer, definition, error));
    TRY(optimizer_parse(&part->optimizer, definition->optimizer, error));
    optimizer_format(&part->optimizer, definition->optimizer);
    if (definition->reduce == PS_REDUCE_DEFAULT)
        definition->reduce =
            part->optimizer.kind && part->optimizer.kind->sums ? PS_REDUCE_SUM : PS_REDUCE_MEAN;
    if (definition->reduce == PS_REDUCE_MEAN && definition->scale != 1)
        return error_set(error, PS_INVALID,
                         "a scale goes with the sum of the gradients, not with their mean");

    if (part->optimizer.kind && part->optimizer.kind->row_wise && !definition->width)
        return error_set(error, PS_INVALID, "%s is for tables", part->optimizer.kind->form.name);

    TRY(charge_add(&part->charge, sizeof *part, error));
    part->tracker.definition = definition;
    part->tracker.layout = layout_of_variable(definition, &part->optimizer);
    part->ops = part_is_table(part) ? &table_storage : &dense_storage;
    return part->ops->create(&part->tracker, &part->initializer, part->shard, &part->storage, error);
}

PsStatus part_new(const PsDefinition *definition, PsShard shard, PsStore *store, PsPart **partp,
                  PsError *error)
{
    g_autoptr(PsPart) part = g_new(PsPart, 1);
    *part = (PsPart){.definition = *definition,
                     .shard = shard,
                     .tracker = {.store = store},
                     .charge = CHARGE(store->charge.budget, MEMORY_MODEL),
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .n_refs = 1};
    TRY(fill(part, error));
    *partp = g_steal_pointer(&part);
    return PS_OK;
}

PsPart *part_ref(PsPart *part)
{
    part->n_refs++;
    return part;
}

void part_unref(PsPart *part)
{
    while (part && !--part->n_refs) {
        PsPart *successor = part->successor;
        if (part->storage)
            part->ops->free(part->storage);
        charge_release(&part->charge);
        g_free(part);
        part = successor;
    }
}

/* ---- Its definition ---- */

static char *outline(const PsDefinition *definition, const PsOptimizerKind *kind)
{
    g_autofree char *shape = definition_describe(definition);
    return g_strdup_printf("%s with %s", shape, kind ? kind->form.name : "no optimizer");
}

static bool have_same_shape(const PsDefinition *a, const PsDefinition *b)
{
    if (a->width || b->width)
        return a->width == b->width && (a->storage == PS_BFLOAT16) == (b->storage == PS_BFLOAT16);
    return a->dtype == b->dtype && a->n_dims == b->n_dims &&
           memcmp(a->shape, b->shape, a->n_dims * sizeof *a->shape) == 0;
}

PsStatus part_check_same(const PsPart *part, const PsDefinition *other, PsError *error)
{
    PsDefinition copy = *other;
    PsInitializer initializer;
    PsOptimizer optimizer;
    TRY(initializer_init(&initializer, &copy, error));
    TRY(optimizer_parse(&optimizer, other->optimizer, error));
    if (have_same_shape(&part->definition, other) && part->optimizer.kind == optimizer.kind)
        return PS_OK;
    g_autofree char *existing = outline(&part->definition, part->optimizer.kind);
    g_autofree char *declared = outline(other, optimizer.kind);
    return error_set(error, PS_CONFLICT, "it exists as %s, but is declared as %s", existing, declared);
}

PsOptimizer part_optimizer(PsPart *part)
{
    LOCK(&part->lock);
    return part->optimizer;
}

void part_set_optimizer(PsPart *part, const PsOptimizer *optimizer)
{
    LOCK(&part->lock);
    memcpy(part->optimizer.settings, optimizer->settings, sizeof optimizer->settings);
}

void part_init_updater(PsPart *part, PsUpdater *updater)
{
    PsOptimizer optimizer = part_optimizer(part);
    updater_init(updater, &optimizer);
}

PsPartStats part_stats(const PsPart *part)
{
    return part->ops->stats(part->storage);
}

void part_describe(PsPart *part, PsPartInfo *info)
{
    PsOptimizer optimizer = part_optimizer(part);
    info->definition = part->definition;
    optimizer_format(&optimizer, info->definition.optimizer);
    info->stats = part_stats(part);
}

GArray *part_list_blocks(const PsPart *part)
{
    GArray *blocks = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t block = 0; part->ops->block_at(part->storage, blocks->len, &block);)
        g_array_append_val(blocks, block);
    return blocks;
}

/* ---- Its life ---- */

PsEntered *part_enter(PsPart *part)
{
    part->n_visitors++;
    if (!part->is_closed)
        return part;
    part_leave(part);
    return NULL;
}

void part_leave(PsEntered *part)
{
    part->n_visitors--;
}

/* Nobody inside waits for anything but a lock, so this is brief. */
static void await_visitors(const PsPart *part)
{
    while (part->n_visitors)
        sched_yield();
}

void part_drop(PsPart *part)
{
    part->is_dropped = true;
    part->is_closed = true;
}

void part_discard(PsPart *part)
{
    part_drop(part);
    await_visitors(part);
    part->ops->discard(part->storage);
}

PsStatus part_copy_values(PsPart *part, PsPart *old, PsError *error)
{
    if (part->ops->copy)
        return part->ops->copy(part->storage, old->storage, error);
    g_autofree PsBatch *batch = batch_new(&old->definition, NULL);
    for (uint32_t place = 0, block = 0; old->ops->block_at(old->storage, place, &block); place++) {
        TRY(part_scan(old, &block, batch, error));
        PsBatch values = {
            .n_keys = 1, .keys = batch->keys, .planes = {batch->planes[0]}, .sizes = {batch->sizes[0]}};
        TRY(part_check_finite(part, &values, error));
        TRY(part_write(part, &values, error));
        progress_note();
    }
    return PS_OK;
}

PsStatus part_take_over(PsPart *part, PsPart *old, PsError *error)
{
    old->is_closed = true;
    await_visitors(old);
    PsStatus status = part_copy_values(part, old, error);
    if (status == PS_OK && part->ops->inherit)
        part->ops->inherit(part->storage, old->storage);
    if (status == PS_OK)
        old->ops->discard(old->storage);
    old->is_closed = status == PS_OK;
    return status;
}

void part_set_successor(PsPart *old, PsPart *part)
{
    old->successor = part_ref(part);
}

/* ---- Its values ---- */

PsStatus part_update(PsEntered *part, const PsSelection *selection, float *gradient, size_t *n_overflowsp,
                     PsError *error)
{
    PsUpdater updater;
    part_init_updater(part, &updater);
    vector_scale(gradient, (float)part->definition.scale, 1, selection->n_elements);
    PsStatus status = part->ops->update(part->storage, selection, gradient, &updater, error);
    *n_overflowsp += updater.n_overflows;
    return status;
}

static PsStatus check_planes(const PsPart *part, const PsBatch *batch, size_t n_elements, PsError *error)
{
    const PsLayout *layout = &part->tracker.layout;
    for (size_t i = 0; i < MAX_PLANES; i++) {
        if (!batch->planes[i])
            continue;
        if (i >= layout->n_planes)
            return error_set(error, PS_INVALID, "it has no plane %zu", i);
        bool float32 =
            i == 0 && part_is_table(part) && batch->sizes[0] == batch->n_keys * n_elements * sizeof(float);
        if (!float32)
            TRY(check_value_size(batch->sizes[i], batch->n_keys * plane_size(&layout->planes[i], n_elements),
                                 error));
    }
    return PS_OK;
}

PsStatus part_check_finite(const PsPart *part, const PsBatch *batch, PsError *error)
{
    const PsLayout *layout = &part->tracker.layout;
    for (size_t i = 0; part->optimizer.kind && i < layout->n_planes; i++) {
        bool narrow = layout->planes[i].dtype == PS_BFLOAT16 &&
                      batch->sizes[i] == batch->n_keys * plane_size(&layout->planes[i], 0);
        size_t count =
            batch->planes[i] && layout->planes[i].dtype != PS_INT32 ? batch->sizes[i] / (narrow ? 2 : 4) : 0;
        size_t at = narrow ? 0 : vector_find_fault((const float *)batch->planes[i], count);
        while (narrow && at < count && (((const uint16_t *)batch->planes[i])[at] & 0x7f80) != 0x7f80)
            at++;
        if (at < count)
            return error_set(error, PS_NOT_FINITE, "a value is NaN or infinite");
    }
    return PS_OK;
}

PsStatus part_locate_batch(const PsPart *part, const PsBatch *batch, PsSelection *selection, PsError *error)
{
    if (part_is_table(part)) {
        *selection = (PsSelection){.rows = true, .ids = batch->keys, .n_ids = batch->n_keys};
        return check_planes(part, batch, part->definition.width, error);
    }
    if (batch->n_keys != 1 || (uint64_t)batch->keys[0] > UINT32_MAX || batch->removes)
        return error_set(error, PS_INVALID, "a dense variable is written one block at a time");
    *selection = (PsSelection){.block = (uint32_t)batch->keys[0]};
    TRY(part_locate(part, selection, error));
    return check_planes(part, batch, selection->n_elements, error);
}

PsStatus part_write(PsEntered *part, const PsBatch *batch, PsError *error)
{
    PsSelection selection;
    TRY(part_locate_batch(part, batch, &selection, error));
    return part->ops->load(part->storage, &selection, batch, error);
}

PsStatus part_expect(PsEntered *part, uint64_t n_keys, PsError *error)
{
    return part->ops->expect ? part->ops->expect(part->storage, n_keys, error) : PS_OK;
}

void part_evict(PsEntered *part, uint64_t limit)
{
    if (part->ops->evict)
        part->ops->evict(part->storage, limit);
}

void part_sweep(PsEntered *part, size_t effort)
{
    if (part->ops->sweep)
        part->ops->sweep(part->storage, effort);
}

PsRemovals *part_removals(PsEntered *part)
{
    return part->ops->removals ? part->ops->removals(part->storage) : NULL;
}
