#include "server/mirror/mirror_private.h"

static void free_edition(void *storage)
{
    g_autofree PsEdition *edition = storage;
    g_array_unref(edition->block_numbers);
}

static PsPartStats stats(const void *storage)
{
    const PsEdition *edition = storage;
    return (PsPartStats){.rows = edition->n_rows, .bytes = edition->n_bytes};
}

static PsTraffic traffic(const void *storage)
{
    const PsMirrored *mirrored = ((const PsEdition *)storage)->mirrored;
    uint64_t n_misses = mirrored->n_misses; /* a read counts its misses last */
    return (PsTraffic){.reads = mirrored->n_reads, .misses = n_misses};
}

static bool block_at(const void *storage, uint32_t place, uint32_t *blockp)
{
    const GArray *numbers = ((const PsEdition *)storage)->block_numbers;
    if (place < numbers->len)
        *blockp = g_array_index(numbers, uint32_t, place);
    return place < numbers->len;
}

static int compare_numbers(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) - (*(const uint32_t *)a < *(const uint32_t *)b);
}

static PsStatus locate(const void *storage, PsSelection *selection, PsError *error)
{
    const PsEdition *edition = storage;
    const PsDefinition *definition = &edition->part->definition;
    if (definition->width) {
        selection->n_elements = selection->n_ids * definition->width;
        return PS_OK;
    }
    if (!g_array_binary_search(edition->block_numbers, &selection->block, compare_numbers, &selection->place))
        return error_set(error, PS_INVALID, "this shard has no block %u", selection->block);
    selection->n_elements = definition_block_elements(definition, selection->block);
    return PS_OK;
}

/* ---- Checkpoints ---- */

static void settle(void *storage, PsCapture *capture)
{
    const PsEdition *edition = storage;
    capture->end = edition->block_numbers->len;
    if (edition->values->rows)
        mirror_rows_settle_capture(edition->values->rows, capture);
}

static bool walk_block(const PsEdition *edition, const PsView *view, PsCapture *capture, PsBatch *batch)
{
    _Atomic uint32_t *cursor = batch ? &capture->taken : &capture->counted;
    PsSelection selection = {.place = *cursor};
    if (!block_at(edition, selection.place, &selection.block))
        return false;
    selection.n_elements = definition_block_elements(&edition->saved, selection.block);
    if (batch) {
        READ_SECTION(&edition->mirror->grace);
        mirror_blocks_read_saved(edition->values->blocks, view, &selection, capture->epoch, batch->planes[0]);
        batch->keys[0] = selection.block;
        batch->updates[0] = 0;
        batch->n_keys = 1;
        batch->sizes[0] = definition_block_size(&edition->saved, selection.block);
    } else {
        capture->n_keys++;
        capture->n_elements += selection.n_elements;
    }
    return ++*cursor < capture->end;
}

static bool walk(void *storage, PsCapture *capture, PsBatch *batch)
{
    const PsEdition *edition = storage;
    const GArray *clocks = edition->mirror->saved_clocks;
    PsView view = {
        .part = edition->part, .clocks = (const PsShardClock *)clocks->data, .n_clocks = clocks->len};
    return edition->values->rows ? mirror_rows_walk(edition->values->rows, &view, capture, batch)
                                 : walk_block(edition, &view, capture, batch);
}

static const PsStorageOps edition_storage = {
    .free = free_edition,
    .stats = stats,
    .block_at = block_at,
    .locate = locate,
    .settle = settle,
    .walk = walk,
    .traffic = traffic,
};

/* ---- Its life ---- */

static bool can_share(const PsPart *like, const PsDefinition *definition, PsDtype storage)
{
    if (!like || !like->definition.width != !definition->width)
        return false;
    return definition->width ? mirror_rows_suit(edition_of(like)->values->rows, definition, storage)
                             : definitions_have_same_shape(&like->definition, definition);
}

static PsMirrorValues *new_values(PsMirror *mirror, const PsDefinition *definition, uint32_t n_places)
{
    PsMirrorValues *values = g_new0(PsMirrorValues, 1);
    if (definition->width)
        values->rows = mirror_rows_new(definition, mirror->storage, mirror->store->budget, &mirror->grace);
    else
        values->blocks = mirror_blocks_new(n_places, mirror->store->budget, &mirror->grace);
    return values;
}

static PsDefinition without_policies(PsDefinition definition)
{
    for (const PsPolicy *policy = policies; policy < policies + N_POLICIES; policy++)
        G_STRUCT_MEMBER(uint64_t, &definition, policy->in_definition) = 0;
    return definition;
}

PsStatus edition_new_part(PsMirror *mirror, PsMirrored *mirrored, const PsDefinition *definition,
                          const PsPart *like, PsPart **partp, PsError *error)
{
    PsDefinition plain = *definition;
    plain.optimizer[0] = '\0';
    plain.reduce = PS_REDUCE_DEFAULT;
    plain.scale = 1;
    plain.on_arrival = false;
    plain.revision = 0;
    size_t share = definition->n_elements * dtypes[definition->dtype].size / mirror->shard.count;
    if (share > mirror->store->budget->limit) /* before its millions of blocks are placed */
        return budget_check(mirror->store->budget, share, error);
    TRY(part_new_bare(&plain, mirror->shard, mirror->store, partp, error));

    PsPart *part = *partp;
    PsEdition *edition = g_new(PsEdition, 1);
    *edition = (PsEdition){.mirror = mirror,
                           .mirrored = mirrored,
                           .part = part,
                           .saved = without_policies(part->definition),
                           .block_numbers = definition_list_blocks(definition, mirror->shard)};
    for (size_t i = 0; i < edition->block_numbers->len; i++)
        edition->n_bytes +=
            definition_block_size(definition, g_array_index(edition->block_numbers, uint32_t, i));
    edition->values = can_share(like, definition, mirror->storage)
                          ? edition_of(like)->values
                          : new_values(mirror, definition, edition->block_numbers->len);
    edition->values->n_refs++;
    charge_force(&part->charge, sizeof *edition + edition->block_numbers->len * sizeof(uint32_t));
    part_set_storage(part, &edition_storage, edition, &edition->saved);
    return PS_OK;
}

void edition_release(void *object)
{
    g_autoptr(PsPart) part = object;
    PsMirrorValues *values = part ? g_steal_pointer(&edition_of(part)->values) : NULL;
    if (!values || --values->n_refs)
        return;
    g_clear_pointer(&values->rows, mirror_rows_free);
    g_clear_pointer(&values->blocks, mirror_blocks_free);
    g_free(values);
}
