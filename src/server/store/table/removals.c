#include "server/store/table/removals.h"

#define MIN_KEPT 4096 /* beyond these, one for every four rows of the table */

typedef struct __attribute__((packed)) {
    int64_t id;
    uint32_t epoch;
} PsRemoval;

void removals_init(PsRemovals *removals, uint32_t epoch, PsCharge *charge)
{
    *removals =
        (PsRemovals){PTHREAD_MUTEX_INITIALIZER, charge, g_array_new(false, false, sizeof(PsRemoval)), epoch};
}

void removals_clear(PsRemovals *removals)
{
    g_clear_pointer(&removals->entries, g_array_unref);
}

static void forget_until(PsRemovals *removals, uint32_t epoch)
{
    g_autoptr(GArray) old = removals->entries;
    removals->entries = g_array_new(false, false, sizeof(PsRemoval));
    removals->forgotten = epoch;
    for (size_t i = 0; i < old->len; i++)
        if (g_array_index(old, PsRemoval, i).epoch > epoch)
            g_array_append_val(removals->entries, g_array_index(old, PsRemoval, i));
    charge_refund(removals->charge, (old->len - removals->entries->len) * sizeof(PsRemoval));
}

void removals_add(PsRemovals *removals, int64_t id, uint32_t epoch, uint64_t n_rows)
{
    if (epoch <= removals->forgotten)
        return;
    LOCK(&removals->lock);
    g_array_append_val(removals->entries, ((PsRemoval){id, epoch}));
    charge_force(removals->charge, sizeof(PsRemoval));
    if (!removals->pinned && removals->entries->len > MIN_KEPT + n_rows / 4)
        forget_until(removals, MAX(epoch, removals->forgotten));
}

bool removals_pin(PsRemovals *removals, uint32_t base)
{
    LOCK(&removals->lock);
    if (base < removals->forgotten)
        return false;
    forget_until(removals, base); /* no later checkpoint builds on an earlier one */
    return removals->pinned = true;
}

GArray *removals_take(PsRemovals *removals, uint32_t epoch)
{
    GArray *ids = g_array_new(false, false, sizeof(int64_t));
    LOCK(&removals->lock);
    for (size_t i = 0; removals->pinned && i < removals->entries->len; i++) {
        PsRemoval removal = g_array_index(removals->entries, PsRemoval, i);
        if (removal.epoch <= epoch)
            g_array_append_val(ids, (int64_t){removal.id});
    }
    removals->pinned = false;
    return ids;
}
