#include "server/store/removals.h"

#define MIN_KEPT 4096 /* beyond these, one for every four rows of the table */

typedef struct __attribute__((packed)) PsRemoval {
    int64_t id;
    uint32_t epoch;
} PsRemoval;

void removals_init(PsRemovals *removals, uint32_t epoch, PsCharge *charge)
{
    *removals = (PsRemovals){.lock = PTHREAD_MUTEX_INITIALIZER, .charge = charge, .forgotten = epoch};
}

void removals_clear(PsRemovals *removals)
{
    g_clear_pointer(&removals->entries, g_free);
    removals->n_entries = removals->capacity = 0;
}

static void resize(PsRemovals *removals, size_t capacity)
{
    charge_refund(removals->charge, removals->capacity * sizeof(PsRemoval));
    charge_force(removals->charge, capacity * sizeof(PsRemoval));
    removals->entries = g_renew(PsRemoval, removals->entries, capacity);
    removals->capacity = capacity;
}

static void forget_until(PsRemovals *removals, uint32_t epoch)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < removals->n_entries; i++)
        if (removals->entries[i].epoch > epoch)
            removals->entries[n_kept++] = removals->entries[i];
    removals->forgotten = epoch;
    if (n_kept < removals->n_entries)
        resize(removals, n_kept);
    removals->n_entries = n_kept;
}

void removals_add(PsRemovals *removals, int64_t id, uint32_t epoch, uint64_t n_rows)
{
    if (epoch <= removals->forgotten)
        return;
    LOCK(&removals->lock);
    if (removals->n_entries == removals->capacity)
        resize(removals, removals->capacity + removals->capacity / 8 + 8);
    removals->entries[removals->n_entries++] = (PsRemoval){id, epoch};
    if (!removals->pinned && removals->n_entries > MIN_KEPT + n_rows / 4)
        forget_until(removals, MAX(epoch, removals->forgotten));
}

void removals_erase(PsRemovals *removals, const PsIdMap *ids)
{
    LOCK(&removals->lock);
    size_t n_kept = 0;
    for (size_t i = 0; i < removals->n_entries; i++)
        if (!id_map_has(ids, removals->entries[i].id))
            removals->entries[n_kept++] = removals->entries[i];
    removals->n_entries = n_kept;
}

bool removals_pin(PsRemovals *removals, uint32_t base)
{
    LOCK(&removals->lock);
    if (base < removals->forgotten)
        return false;
    forget_until(removals, base); /* no later checkpoint builds on one before the base */
    return removals->pinned = true;
}

void removals_unpin(PsRemovals *removals)
{
    LOCK(&removals->lock);
    removals->pinned = false;
}

size_t removals_count(PsRemovals *removals, uint32_t epoch)
{
    LOCK(&removals->lock);
    size_t count = 0;
    for (size_t i = 0; removals->pinned && i < removals->n_entries; i++)
        count += removals->entries[i].epoch <= epoch;
    removals->pinned = count > 0;
    return count;
}

void removals_take(PsRemovals *removals, uint32_t epoch, int64_t *ids, size_t n_ids)
{
    LOCK(&removals->lock);
    for (size_t i = 0, n_taken = 0; n_taken < n_ids; i++)
        if (removals->entries[i].epoch <= epoch)
            ids[n_taken++] = removals->entries[i].id;
    removals->pinned = false;
}
