#include "server/store/part.h"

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

    TRY(charge_add(&part->charge, sizeof *part, error));
    part->tracker.definition = definition;
    part->tracker.n_planes = optimizer_n_planes(&part->optimizer);
    if (definition->width)
        return table_new(&part->tracker, &part->initializer, budget, &part->table, error);
    return dense_new(&part->tracker, &part->initializer, part->shard, budget, &part->dense, error);
}

PsStatus part_new(const PsDefinition *definition, PsShard shard, PsJournal *journal, PsPart **partp,
                  PsError *error)
{
    PsBudget *budget = journal->charge.budget;
    g_autoptr(PsPart) part = g_new(PsPart, 1);
    *part = (PsPart){.n_refs = 1,
                     .lock = PTHREAD_MUTEX_INITIALIZER,
                     .definition = *definition,
                     .shard = shard,
                     .charge = {budget},
                     .tracker = {journal}};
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
    if (--part->n_refs)
        return;
    g_clear_pointer(&part->dense, dense_free);
    g_clear_pointer(&part->table, table_free);
    charge_release(&part->charge);
    g_free(part);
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

void part_discard(PsPart *part)
{
    part->discarded = true;
    while (part->n_visitors)
        sched_yield();
    if (part->dense)
        dense_discard(part->dense);
    else
        table_discard(part->table);
}

PsStatus part_write(PsPart *part, const PsBatch *batch, PsError *error)
{
    for (size_t i = part->tracker.n_planes; i < MAX_PLANES; i++)
        if (batch->planes[i])
            return error_set(error, PS_INVALID, "its optimizer has no state %zu", i);
    uint32_t place = 0;
    if (part->dense && (batch->n_keys != 1 || (uint64_t)batch->keys[0] > UINT32_MAX))
        return error_set(error, PS_INVALID, "a dense variable is written one block at a time");
    if (part->dense)
        TRY(dense_find(part->dense, (uint32_t)batch->keys[0], &place, error));
    size_t size = part->dense ? definition_block_size(&part->definition, (uint32_t)batch->keys[0])
                              : batch->n_keys * part->definition.width * sizeof(float);
    if (batch->plane_size != size)
        return error_set(error, PS_INVALID, "%zu bytes of values came where %zu belong", batch->plane_size,
                         size);
    if (part->dense) {
        dense_write(part->dense, place, batch);
        return PS_OK;
    }
    TRY(table_check_room(part->table, batch->keys, batch->n_keys, error));
    return table_write(part->table, batch, error);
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

void part_describe(PsPart *part, PsPartInfo *info)
{
    PsOptimizer optimizer = part_optimizer(part);
    info->definition = part->definition;
    optimizer_format(&optimizer, info->definition.optimizer);
    info->n_rows = part->table ? table_n_rows(part->table) : 0;
    info->bytes = part->table
                      ? table_bytes(part->table)
                      : part->dense->n_elements * dtypes[part->definition.dtype].size * part->dense->n_planes;
}
