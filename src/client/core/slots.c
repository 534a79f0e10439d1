#include "client/core/slots.h"

void window_init(PsWindow *window)
{
    *window = (PsWindow){.slots = g_ptr_array_new_with_free_func(g_free)};
}

void window_clear(PsWindow *window)
{
    g_ptr_array_unref(window->slots);
}

PsSlot *window_open(PsWindow *window, PsLeg *leg)
{
    GList *warmest = window->free.tail;
    PsSlot *slot = warmest ? queue_unlink(&window->free, warmest) : g_new(PsSlot, 1);
    uint32_t number = warmest ? slot->number : window->slots->len;
    if (!warmest)
        g_ptr_array_add(window->slots, slot);
    *slot = (PsSlot){leg, ++window->last_sequence, number, leg->next, leg_next_count(leg)};
    leg->next += slot->count;
    queue_append(&leg->slots, &slot->node, slot);
    return slot;
}

PsSlot *window_find(const PsWindow *window, uint32_t number, uint64_t sequence)
{
    PsSlot *slot = number < window->slots->len ? window->slots->pdata[number] : NULL;
    return slot && sequence && slot->sequence == sequence ? slot : NULL;
}

void window_orphan(PsWindow *window, PsSlot *slot)
{
    queue_unlink(&slot->leg->slots, &slot->node);
    slot->leg = NULL;
    window->n_orphans++;
}

void window_close(PsWindow *window, PsSlot *slot)
{
    if (slot->leg)
        window_orphan(window, slot);
    window->n_orphans--;
    window->credit_used -= slot->credit;
    slot->sequence = 0;
    queue_append(&window->free, &slot->node, slot);
}

static int latest_first(const void *a, const void *b)
{
    return ((const PsRecord *)a)->sequence < ((const PsRecord *)b)->sequence ? 1 : -1;
}

GArray *window_rewind(PsWindow *window)
{
    GArray *records = g_array_new(false, false, sizeof(PsRecord));
    for (size_t i = 0; i < window->slots->len; i++) {
        PsSlot *slot = window->slots->pdata[i];
        if (slot->leg)
            g_array_append_val(records, ((PsRecord){.slot = slot->number, .sequence = slot->sequence}));
        else if (slot->sequence)
            window_close(window, slot);
    }
    g_array_sort(records, latest_first);
    return records;
}
