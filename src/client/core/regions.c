#include "client/core/regions.h"

#define SWEEP_INTERVAL SECOND

typedef enum {
    REGION_WANTED,
    REGION_OFFERED,
    REGION_MAPPED,
    REGION_REFUSED, /* until the next sweep, since the server may have room by then */
} PsRegionState;

typedef struct {
    PsRegion *region;
    PsRegionState state;
} PsEntry;

static void entry_clear(void *entry)
{
    region_unref(((PsEntry *)entry)->region);
}

static PsEntry *entry_at(const PsRegionTable *table, size_t index)
{
    return &g_array_index(table->entries, PsEntry, index);
}

static PsEntry *find(const PsRegionTable *table, uint32_t number)
{
    for (size_t i = 0; i < table->entries->len; i++)
        if (entry_at(table, i)->region->number == number)
            return entry_at(table, i);
    return NULL;
}

void region_table_init(PsRegionTable *table)
{
    *table = (PsRegionTable){.entries = g_array_new(false, false, sizeof(PsEntry))};
    g_array_set_clear_func(table->entries, entry_clear);
}

void region_table_empty(PsRegionTable *table)
{
    *table = (PsRegionTable){.entries = g_array_set_size(table->entries, 0)};
}

void region_table_clear(PsRegionTable *table)
{
    g_array_unref(table->entries);
}

void region_table_want(PsRegionTable *table, PsRegion *region)
{
    if (find(table, region->number))
        return;
    g_array_append_val(table->entries, ((PsEntry){region_ref(region), REGION_WANTED}));
    table->has_news |= !table->awaits_answer;
}

bool region_table_has_mapped(const PsRegionTable *table, const PsRegion *region)
{
    const PsEntry *entry = find(table, region->number);
    return entry && entry->state == REGION_MAPPED;
}

void region_table_take_answer(PsRegionTable *table, uint32_t number, bool is_mapped)
{
    PsEntry *entry = find(table, number);
    if (!entry || entry->state != REGION_OFFERED)
        return;
    entry->state = is_mapped ? REGION_MAPPED : REGION_REFUSED;
    table->awaits_answer = false;
    for (size_t i = 0; i < table->entries->len; i++)
        table->has_news |= entry_at(table, i)->state == REGION_WANTED;
}

PsTime region_table_advance(PsRegionTable *table, PsTime now)
{
    if (!table->entries->len)
        return NEVER;
    if (now < table->sweep_at)
        return table->sweep_at;
    for (guint i = table->entries->len; i-- > 0;) {
        if (entry_at(table, i)->state == REGION_REFUSED)
            g_array_remove_index_fast(table->entries, i);
        else
            table->has_news |= entry_at(table, i)->region->is_retired;
    }
    return table->sweep_at = now + SWEEP_INTERVAL;
}

const PsRegion *region_table_write(PsRegionTable *table, PsFrameWriter *out)
{
    for (guint i = table->entries->len; i-- > 0 && !frame_is_full(out);) {
        const PsEntry *entry = entry_at(table, i);
        if (!entry->region->is_retired || entry->state == REGION_OFFERED)
            continue;
        if (entry->state == REGION_MAPPED)
            frame_add(out, &(PsRecord){OP_UNMAP, .variable = entry->region->number});
        g_array_remove_index_fast(table->entries, i);
    }
    table->has_news = frame_is_full(out);
    for (size_t i = 0; !table->has_news && !table->awaits_answer && i < table->entries->len; i++) {
        PsEntry *entry = entry_at(table, i);
        if (entry->state == REGION_WANTED) {
            entry->state = REGION_OFFERED;
            table->awaits_answer = true;
            return entry->region;
        }
    }
    return NULL;
}
