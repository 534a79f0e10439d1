#include "server/store/part.h"

#include "server/base/progress.h"

static PsStatus fill(PsPart *part, PsBudget *budget, PsError *error)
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
    if (definition->width)
        return table_new(&part->tracker, &part->initializer, part->shard, &part->table, error);
    return dense_new(&part->tracker, &part->initializer, part->shard, budget, &part->dense, error);
}

PsStatus part_new(const PsDefinition *definition, PsShard shard, PsStore *store, PsPart **partp,
                  PsError *error)
{
    PsBudget *budget = store->charge.budget;
    g_autoptr(PsPart) part = g_new(PsPart, 1);
    *part = (PsPart){.n_refs = 1,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .definition = *definition,
                     .shard = shard,
                     .charge = {budget},
                     .tracker = {store}};
    TRY(fill(part, budget, error));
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
        g_clear_pointer(&part->dense, dense_free);
        g_clear_pointer(&part->table, table_free);
        charge_release(&part->charge);
        g_free(part);
        part = successor;
    }
}

PsStatus part_enter(PsPart *part, PsError *error)
{
    part->n_visitors++;
    if (!part->discarded)
        return PS_OK;
    part_leave(part);
    return error_set(error, PS_NOT_FOUND, "it has been dropped");
}

void part_leave(PsPart *part)
{
    part->n_visitors--;
}

static void shut(PsPart *part)
{
    part->discarded = true;
    while (part->n_visitors)
        sched_yield();
}

PsStatus part_copy_values(PsPart *part, PsPart *old, PsError *error)
{
    g_autofree PsBatch *batch = batch_new(&old->definition, NULL);
    for (uint32_t place = 0; place < old->dense->n_blocks; place++) {
        dense_read(old->dense, place, batch->planes[0]);
        batch->sizes[0] = definition_block_size(&old->definition, old->dense->blocks[place].number);
        PsBatch values = {.planes = {batch->planes[0]}, .sizes = {batch->sizes[0]}};
        TRY(part_check_finite(part, &values, error));
        dense_write(part->dense, place, &values);
        progress_note();
    }
    return PS_OK;
}

PsStatus part_take_over(PsPart *part, PsPart *old, PsError *error)
{
    shut(old);
    PsStatus status = part_copy_values(part, old, error);
    if (status == PS_OK)
        dense_discard(old->dense);
    old->discarded = status == PS_OK;
    return status;
}

void part_discard(PsPart *part)
{
    shut(part);
    if (part->dense)
        dense_discard(part->dense);
    else
        table_discard(part->table);
}

static PsStatus check_planes(const PsPart *part, const PsBatch *batch, size_t n_elements, PsError *error)
{
    const PsLayout *layout = &part->tracker.layout;
    for (size_t i = 0; i < MAX_PLANES; i++) {
        if (!batch->planes[i])
            continue;
        if (i >= layout->n_planes)
            return error_set(error, PS_INVALID, "it has no plane %zu", i);
        bool float32 = i == 0 && part->table && batch->sizes[0] == batch->n_keys * n_elements * sizeof(float);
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

PsStatus part_write(PsPart *part, const PsBatch *batch, PsError *error)
{
    if (part->table) {
        TRY(check_planes(part, batch, part->definition.width, error));
        if (!batch->removes)
            TRY(table_check_load(part->table, batch->keys, batch->n_keys, error));
        return table_write(part->table, batch, error);
    }
    if (batch->n_keys != 1 || (uint64_t)batch->keys[0] > UINT32_MAX || batch->removes)
        return error_set(error, PS_INVALID, "a dense variable is written one block at a time");
    uint32_t place = 0;
    TRY(dense_find(part->dense, (uint32_t)batch->keys[0], &place, error));
    TRY(check_planes(part, batch, dense_block_elements(part->dense, place), error));
    dense_write(part->dense, place, batch);
    return PS_OK;
}

static char *outline(const PsDefinition *definition, const PsOptimizerKind *kind)
{
    g_autofree char *shape = definition_describe(definition);
    return g_strdup_printf("%s with %s", shape, kind ? kind->form.name : "no optimizer");
}

PsStatus part_check_same(const PsPart *part, const PsDefinition *other, PsError *error)
{
    PsDefinition copy = *other;
    PsInitializer initializer;
    PsOptimizer optimizer;
    TRY(initializer_init(&initializer, &copy, error));
    TRY(optimizer_parse(&optimizer, other->optimizer, error));
    g_autofree char *existing = outline(&part->definition, part->optimizer.kind);
    g_autofree char *declared = outline(other, optimizer.kind);
    if (!g_str_equal(existing, declared))
        return error_set(error, PS_CONFLICT, "it exists as %s, but is declared as %s", existing, declared);
    return PS_OK;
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

PsPartStats part_stats(const PsPart *part)
{
    if (part->table)
        return table_stats(part->table);
    return (PsPartStats){.bytes = part->dense->n_elements * dtypes[part->definition.dtype].size *
                                  part->dense->n_planes};
}

void part_describe(PsPart *part, PsPartInfo *info)
{
    PsOptimizer optimizer = part_optimizer(part);
    info->definition = part->definition;
    optimizer_format(&optimizer, info->definition.optimizer);
    info->stats = part_stats(part);
}
