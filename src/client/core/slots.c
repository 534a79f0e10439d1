#include "client/core/slots.h"

void slots_init(PsSlots *slots)
{
    *slots = (PsSlots){.all = g_ptr_array_new_with_free_func(g_free)};
}

void slots_clear(PsSlots *slots)
{
    g_ptr_array_unref(slots->all);
}

PsSlot *slots_open(PsSlots *slots, PsLeg *leg)
{
    GList *last_freed = slots->free.tail;
    PsSlot *slot = last_freed ? queue_unlink(&slots->free, last_freed) : g_new(PsSlot, 1);
    uint32_t number = last_freed ? slot->number : slots->all->len;
    if (!last_freed)
        g_ptr_array_add(slots->all, slot);
    *slot = (PsSlot){
        .leg = leg,
        .sequence = ++slots->last_sequence,
        .number = number,
        .first = leg->next,
        .count = leg_next_count(leg),
    };
    leg->next += slot->count;
    queue_append(&leg->slots, &slot->node, slot);
    return slot;
}

PsSlot *slots_find(const PsSlots *slots, uint32_t number, uint64_t sequence)
{
    PsSlot *slot = number < slots->all->len ? slots->all->pdata[number] : NULL;
    return slot && sequence && slot->sequence == sequence ? slot : NULL;
}

void slots_orphan(PsSlots *slots, PsSlot *slot)
{
    queue_unlink(&slot->leg->slots, &slot->node);
    slot->leg = NULL;
    slots->n_orphans++;
}

void slots_close(PsSlots *slots, PsSlot *slot)
{
    if (slot->leg)
        slots_orphan(slots, slot);
    slots->n_orphans--;
    slots->credit_used -= slot->credit;
    slot->sequence = 0;
    queue_append(&slots->free, &slot->node, slot);
}

static int latest_first(const void *a, const void *b)
{
    return ((const PsRecord *)a)->sequence < ((const PsRecord *)b)->sequence ? 1 : -1;
}

GArray *slots_rewind(PsSlots *slots)
{
    GArray *records = g_array_new(false, false, sizeof(PsRecord));
    for (size_t i = 0; i < slots->all->len; i++) {
        PsSlot *slot = slots->all->pdata[i];
        if (slot->leg)
            g_array_append_val(records, ((PsRecord){.slot = slot->number, .sequence = slot->sequence}));
        else if (slot->sequence)
            slots_close(slots, slot);
    }
    g_array_sort(records, latest_first);
    return records;
}
