#include "server/mirror/mirror_blocks.h"

typedef struct {
    size_t size;
    _Atomic uint32_t epoch; /* in which it was settled */
    _Alignas(16) uint8_t bytes[];
} PsBlockValues;

typedef struct {
    PsBlockValues *_Atomic settled, *_Atomic staged; /* either may be NULL */
    PsBlockValues *_Atomic kept;                     /* for a checkpoint */
} PsMirrorBlock;

struct PsMirrorBlocks {
    PsGrace *grace;
    PsCharge charge;
    uint32_t n_places;
    PsMirrorBlock places[];
};

PsMirrorBlocks *mirror_blocks_new(uint32_t n_places, PsBudget *budget, PsGrace *grace)
{
    size_t size = sizeof(PsMirrorBlocks) + n_places * sizeof(PsMirrorBlock);
    PsMirrorBlocks *blocks = g_malloc0(size);
    *blocks = (PsMirrorBlocks){.grace = grace, .charge = CHARGE(budget, MEMORY_MODEL), .n_places = n_places};
    charge_force(&blocks->charge, allocation_size(size));
    return blocks;
}

static void free_values(PsMirrorBlocks *blocks, PsBlockValues *values)
{
    if (values)
        charge_refund(&blocks->charge, allocation_size(sizeof *values + values->size));
    g_free(values);
}

void mirror_blocks_free(PsMirrorBlocks *blocks)
{
    for (PsMirrorBlock *block = blocks->places; block < blocks->places + blocks->n_places; block++) {
        free_values(blocks, block->settled);
        free_values(blocks, block->staged);
        free_values(blocks, block->kept);
    }
    charge_release(&blocks->charge);
    g_free(blocks);
}

static void copy_out(const PsBlockValues *found, const PsView *view, const PsSelection *selection,
                     void *values)
{
    if (found)
        copy_values(values, found->bytes, found->size);
    else
        initializer_fill(&view->part->initializer, selection->block, values, selection->n_elements);
}

void mirror_blocks_read(const PsMirrorBlocks *blocks, const PsView *view, const PsSelection *selection,
                        void *values)
{
    const PsMirrorBlock *block = &blocks->places[selection->place];
    const PsBlockValues *staged = view->sees_staged ? block->staged : NULL;
    copy_out(staged ? staged : block->settled, view, selection, values);
}

void mirror_blocks_read_saved(const PsMirrorBlocks *blocks, const PsView *view, const PsSelection *selection,
                              uint32_t epoch, void *values)
{
    const PsMirrorBlock *block = &blocks->places[selection->place];
    const PsBlockValues *settled = block->settled;
    copy_out(settled && settled->epoch > epoch ? block->kept : settled, view, selection, values);
}

PsStatus mirror_blocks_stage(PsMirrorBlocks *blocks, uint32_t place, const void *values, size_t size,
                             PsError *error)
{
    PsMirrorBlock *block = &blocks->places[place];
    free_values(blocks, atomic_exchange(&block->staged, NULL));
    const PsBlockValues *settled = block->settled;
    if (settled && memcmp(settled->bytes, values, size) == 0)
        return PS_OK;
    TRY(charge_add(&blocks->charge, allocation_size(sizeof *settled + size), error));
    PsBlockValues *staged = g_malloc(sizeof *staged + size);
    staged->size = size;
    copy_values(staged->bytes, values, size);
    block->staged = staged;
    return PS_OK;
}

void mirror_blocks_abandon(PsMirrorBlocks *blocks)
{
    for (PsMirrorBlock *block = blocks->places; block < blocks->places + blocks->n_places; block++)
        free_values(blocks, atomic_exchange(&block->staged, NULL));
}

/* Readers see the staged values, so only a checkpoint's walk may be looking at those that are replaced. */
void mirror_blocks_settle(PsMirrorBlocks *blocks, PsSettling settling)
{
    g_autoptr(GPtrArray) replaced = g_ptr_array_new();
    for (PsMirrorBlock *block = blocks->places; block < blocks->places + blocks->n_places; block++) {
        PsBlockValues *staged = block->staged, *old = block->settled;
        bool is_needed = staged && old && old->epoch <= settling.saved_epoch;
        if (is_needed || (block->kept && !settling.saved_epoch))
            free_values(blocks, atomic_exchange(&block->kept, is_needed ? old : NULL));
        if (!staged)
            continue;
        staged->epoch = settling.epoch;
        block->settled = staged;
        block->staged = NULL;
        if (old && !is_needed)
            g_ptr_array_add(replaced, old);
    }
    if (replaced->len && settling.saved_epoch)
        grace_await(blocks->grace);
    for (size_t i = 0; i < replaced->len; i++)
        free_values(blocks, replaced->pdata[i]);
}
