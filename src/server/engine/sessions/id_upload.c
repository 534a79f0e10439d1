#include "server/engine/sessions/id_upload.h"

/* The list and the map may each have twice the room that they need. */
#define BYTES_PER_ID (2 * (sizeof(int64_t) + ID_MAP_BYTES_PER_ID))
#define OVERHEAD 256 /* of an upload, so that empty ones are charged too */

struct PsIdUpload {
    uint64_t ticket;
    GArray *ids;
    PsCharge charge;
};

static PsIdUpload *find(const PsIdUploads *uploads, uint64_t ticket)
{
    return uploads->by_ticket ? g_hash_table_lookup(uploads->by_ticket, &ticket) : NULL;
}

static PsIdUpload *begin(PsIdUploads *uploads, PsBudget *budget, uint64_t ticket)
{
    if (!uploads->by_ticket)
        uploads->by_ticket =
            g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, (GDestroyNotify)id_upload_free);
    PsIdUpload *upload = g_new(PsIdUpload, 1);
    *upload = (PsIdUpload){.ticket = ticket,
                           .ids = g_array_new(false, false, sizeof(int64_t)),
                           .charge = CHARGE(budget, MEMORY_CLIENTS)};
    g_hash_table_insert(uploads->by_ticket, &upload->ticket, upload);
    return upload;
}

PsStatus id_uploads_add(PsIdUploads *uploads, PsBudget *budget, uint32_t n_shards, uint64_t ticket,
                        const int64_t *ids, size_t n_ids, PsError *error)
{
    if (uploads->n_shards != n_shards)
        id_uploads_clear(uploads);
    uploads->n_shards = n_shards;
    PsIdUpload *upload = find(uploads, ticket);
    size_t cost = n_ids * BYTES_PER_ID + (upload ? 0 : OVERHEAD);
    upload = upload ?: begin(uploads, budget, ticket);
    PsStatus status = upload->ids->len + n_ids > ID_MAP_MAX_IDS / 2
                          ? error_set(error, PS_EXHAUSTED, "a shard takes at most %zu", ID_MAP_MAX_IDS / 2)
                          : charge_add(&upload->charge, cost, error);
    if (status != PS_OK) {
        id_uploads_give_up(uploads, ticket);
        return error_prefix(error, "too many ids, at %zu bytes each; erase fewer at a time", BYTES_PER_ID);
    }
    g_array_append_vals(upload->ids, ids, (guint)n_ids);
    return PS_OK;
}

PsStatus id_uploads_take(PsIdUploads *uploads, uint64_t ticket, uint64_t n_ids, PsIdUpload **uploadp,
                         PsError *error)
{
    PsIdUpload *upload = find(uploads, ticket);
    if (!upload || upload->ids->len != n_ids)
        return error_set(error, PS_BUSY, "not all its ids are here, as after a takeover");
    g_hash_table_steal(uploads->by_ticket, &ticket);
    *uploadp = upload;
    return PS_OK;
}

void id_uploads_give_up(PsIdUploads *uploads, uint64_t ticket)
{
    if (uploads->by_ticket)
        g_hash_table_remove(uploads->by_ticket, &ticket);
}

void id_uploads_clear(PsIdUploads *uploads)
{
    g_clear_pointer(&uploads->by_ticket, g_hash_table_unref);
}

void id_upload_free(PsIdUpload *upload)
{
    g_array_unref(upload->ids);
    charge_release(&upload->charge);
    g_free(upload);
}

PsStatus id_upload_make_map(const PsIdUpload *upload, PsIdMap *map, PsError *error)
{
    if (id_map_add_all(map, (const int64_t *)upload->ids->data, upload->ids->len))
        return PS_OK;
    return error_no_memory(error, upload->ids->len * ID_MAP_BYTES_PER_ID);
}
