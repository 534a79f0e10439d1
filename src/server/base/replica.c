#include "server/base/replica.h"

#define MAX_INDEX (2 * MAX_VARIABLES) /* of an image that does not follow its item's last */

struct PsReplica {
    PsCharge charge;
    GHashTable *by_id;
    bool is_bad;
};

static size_t cost_of(const PsBlob *blob)
{
    return blob ? sizeof *blob + blob->capacity + MALLOC_OVERHEAD : 0;
}

static void free_copy(void *object)
{
    g_autofree PsItemCopy *copy = object;
    size_t cost = sizeof *copy + copy->images->len * sizeof(void *);
    for (size_t i = 0; i < copy->images->len; i++)
        cost += cost_of(copy->images->pdata[i]);
    charge_refund(&copy->replica->charge, cost);
    g_ptr_array_unref(copy->images);
}

PsReplica *replica_new(PsBudget *budget)
{
    PsReplica *replica = g_new(PsReplica, 1);
    *replica = (PsReplica){.charge = CHARGE(budget, MEMORY_STANDBY),
                           .by_id = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_copy)};
    return replica;
}

void replica_free(PsReplica *replica)
{
    g_hash_table_unref(replica->by_id);
    g_free(replica);
}

static PsItemCopy *add_copy(PsReplica *replica, const PsEntry *entry)
{
    PsItemCopy *copy = g_new(PsItemCopy, 1);
    *copy = (PsItemCopy){.replica = replica,
                         .id = entry->id,
                         .kind = entry->kind,
                         .images = g_ptr_array_new_with_free_func(g_free)};
    charge_force(&replica->charge, sizeof *copy);
    g_hash_table_insert(replica->by_id, &copy->id, copy);
    return copy;
}

PsStatus replica_apply(PsReplica *replica, PsBlob *blob, PsError *error)
{
    g_autofree PsBlob *owned = blob;
    const PsEntry *entry = (const PsEntry *)blob->bytes;
    if (entry->type == ENTRY_CLEAR) {
        g_hash_table_remove(replica->by_id, &entry->id);
        return PS_OK;
    }
    PsItemCopy *copy = g_hash_table_lookup(replica->by_id, &entry->id) ?: add_copy(replica, entry);
    if (copy->kind != entry->kind || entry->index > MAX(copy->images->len, MAX_INDEX))
        return error_set(error, PS_PROTOCOL, "an item of kind %u cannot have the image %u of kind %u",
                         copy->kind, entry->index, entry->kind);
    if (entry->index >= copy->images->len) {
        charge_force(&replica->charge, (entry->index + 1 - copy->images->len) * sizeof(void *));
        g_ptr_array_set_size(copy->images, (int)entry->index + 1);
    }
    charge_force(&replica->charge, cost_of(blob));
    owned = copy->images->pdata[entry->index];
    charge_refund(&replica->charge, cost_of(owned));
    copy->images->pdata[entry->index] = blob;
    return PS_OK;
}

static int oldest_first(const void *a, const void *b)
{
    uint64_t left = (*(PsItemCopy *const *)a)->id, right = (*(PsItemCopy *const *)b)->id;
    return (left > right) - (left < right);
}

GPtrArray *replica_list(PsReplica *replica, PsItemKind kind)
{
    GPtrArray *copies = g_ptr_array_new();
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, replica->by_id);
    for (PsItemCopy *copy; g_hash_table_iter_next(&iterator, NULL, (void **)&copy);)
        if (copy->kind == kind)
            g_ptr_array_add(copies, copy);
    g_ptr_array_sort(copies, oldest_first);
    return copies;
}

PsItemCopy *replica_only(PsReplica *replica, PsItemKind kind)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, kind);
    replica->is_bad |= copies->len > 1;
    return copies->len ? copies->pdata[0] : NULL;
}

PsItemCopy *replica_find(PsReplica *replica, PsItemKind kind, uint64_t id)
{
    PsItemCopy *copy = g_hash_table_lookup(replica->by_id, &id);
    return copy && copy->kind == kind ? copy : NULL;
}

void *replica_object(PsReplica *replica, PsItemKind kind, uint64_t id)
{
    const PsItemCopy *copy = replica_find(replica, kind, id);
    return copy ? copy->object : NULL;
}

PsImage copy_image(const PsItemCopy *copy, uint32_t index)
{
    static const PsEntry none;
    const PsBlob *blob = index < copy->images->len ? copy->images->pdata[index] : NULL;
    const PsEntry *entry = blob ? (const PsEntry *)blob->bytes : &none;
    return image_to_read((const uint8_t *)(entry + 1), entry->size, &copy->replica->is_bad);
}

void replica_spoil(PsReplica *replica)
{
    replica->is_bad = true;
}

bool replica_is_bad(const PsReplica *replica)
{
    return replica->is_bad;
}
