#include "server/base/receipts.h"

#include "common/wire/frame.h"

#define INDEX_COST 48 /* of a named receipt in the hash table, and in the allocator */

typedef struct {
    PsReceipt receipt;
    GList node;
    PsTime added_at;
    PsItem item;
    char name[];
} PsNamedReceipt;

struct PsReceipts {
    PsCharge charge;
    GArray *slots;
    GHashTable *by_name; /* NULL until it is needed */
    GQueue by_age;
};

PsReceipts *receipts_new(PsBudget *budget)
{
    PsReceipts *receipts = g_new(PsReceipts, 1);
    *receipts = (PsReceipts){.charge = CHARGE(budget, MEMORY_CLIENTS),
                             .slots = g_array_new(false, true, sizeof(PsReceipt))};
    return receipts;
}

static void drop_payload(PsReceipts *receipts, PsReceipt *receipt)
{
    if (!receipt->outcome.size)
        return;
    charge_refund(&receipts->charge, receipt->outcome.size);
    g_free((void *)receipt->outcome.payload);
}

void receipts_free(PsReceipts *receipts)
{
    receipts_forget(receipts, INT64_MAX, 0);
    for (uint32_t slot = 0; slot < receipts->slots->len; slot++)
        drop_payload(receipts, receipts_slot(receipts, slot));
    g_array_unref(receipts->slots);
    g_clear_pointer(&receipts->by_name, g_hash_table_unref);
    charge_release(&receipts->charge);
    g_free(receipts);
}

void receipts_keep(PsReceipts *receipts, PsReceipt *receipt, const PsOutcome *outcome)
{
    PsOutcome copy = *outcome;
    copy.payload = copy.size ? g_memdup2(copy.payload, copy.size) : NULL;
    if (copy.size)
        charge_force(&receipts->charge, copy.size);
    drop_payload(receipts, receipt);
    receipt->outcome = copy;
    receipt->is_done = true;
}

void image_outcome(PsImage *image, PsOutcome *outcome)
{
    IMAGE_UP_TO(image, outcome->status, UINT16_MAX);
    IMAGE_NUMBER(image, outcome->step);
    IMAGE_NUMBER(image, outcome->answerable.n_updates);
    image_bytes(image, &outcome->payload, &outcome->size);
    if (image_is_read(image) && (outcome->size > FRAME_MAX_PAYLOAD || outcome->status == PS_PENDING)) {
        *outcome = (PsOutcome){0};
        *image->is_badp = true;
    }
}

PsStatus receipts_claim_slot(PsReceipts *receipts, uint32_t slot, uint64_t sequence, PsReceipt **receiptp,
                             PsError *error)
{
    if (slot >= MAX_SLOTS || !sequence)
        return error_set(error, PS_PROTOCOL, "an operation has slot %u and sequence number %" PRIu64, slot,
                         sequence);
    if (slot >= receipts->slots->len) {
        charge_force(&receipts->charge, (slot + 1 - receipts->slots->len) * sizeof(PsReceipt));
        g_array_set_size(receipts->slots, slot + 1);
    }
    PsReceipt *receipt = receipts_slot(receipts, slot);
    if (sequence > receipt->sequence) {
        if (receipt->parked)
            return error_set(error, PS_PROTOCOL, "slot %u is used again before its answer", slot);
        drop_payload(receipts, receipt);
        *receipt = (PsReceipt){.sequence = sequence};
    }
    *receiptp = sequence == receipt->sequence ? receipt : NULL;
    return PS_OK;
}

PsReceipt *receipts_slot(const PsReceipts *receipts, uint32_t slot)
{
    return slot < receipts->slots->len ? &g_array_index(receipts->slots, PsReceipt, slot) : NULL;
}

static size_t cost_of(const char *name)
{
    return sizeof(PsNamedReceipt) + strlen(name) + 1 + INDEX_COST;
}

const PsOutcome *receipts_find(const PsReceipts *receipts, const char *name)
{
    const PsNamedReceipt *named = receipts->by_name ? g_hash_table_lookup(receipts->by_name, name) : NULL;
    return named ? &named->receipt.outcome : NULL;
}

PsStatus receipts_check_room(const PsReceipts *receipts, const char *name, PsError *error)
{
    return budget_check(receipts->charge.budget, cost_of(name), error);
}

static void save_named(void *object, uint32_t index, PsImage *image)
{
    PsNamedReceipt *named = object;
    image_bytes(image, &(const void *){named->name}, &(size_t){strlen(named->name)});
    image_outcome(image, &named->receipt.outcome);
}

char *receipt_read_named(PsImage *image, PsOutcome *outcome)
{
    const void *name = NULL;
    size_t size = 0;
    image_bytes(image, &name, &size);
    image_outcome(image, outcome);
    return g_strndup(name, size);
}

void receipts_add(PsReceipts *receipts, const char *name, PsTime now, const PsOutcome *outcome,
                  PsItems *items)
{
    static const PsItemOps item_ops = {.kind = ITEM_REQUEST_ID, .save = save_named};
    size_t name_size = strlen(name) + 1;
    PsNamedReceipt *named = g_malloc0(sizeof *named + name_size);
    memcpy(named->name, name, name_size);
    named->added_at = now;
    charge_force(&receipts->charge, cost_of(name));
    receipts_keep(receipts, &named->receipt, outcome);
    queue_append(&receipts->by_age, &named->node, named);
    receipts->by_name = receipts->by_name ?: g_hash_table_new(g_str_hash, g_str_equal);
    g_hash_table_insert(receipts->by_name, named->name, named);
    item_add(&named->item, items, &item_ops, named);
}

void receipts_amend(PsReceipts *receipts, const char *name, const PsOutcome *outcome)
{
    PsNamedReceipt *named = receipts->by_name ? g_hash_table_lookup(receipts->by_name, name) : NULL;
    if (!named)
        return;
    receipts_keep(receipts, &named->receipt, outcome);
    item_touch(&named->item, 0);
}

void receipts_forget(PsReceipts *receipts, PsTime before, size_t n_kept)
{
    for (PsNamedReceipt *oldest; (oldest = queue_first(&receipts->by_age)) && oldest->added_at < before &&
                                 receipts->by_age.length > n_kept;) {
        g_hash_table_remove(receipts->by_name, oldest->name);
        item_remove(&oldest->item);
        drop_payload(receipts, &oldest->receipt);
        charge_refund(&receipts->charge, cost_of(oldest->name));
        g_free(queue_shift(&receipts->by_age));
    }
}

PsOutcome outcome_of(PsStatus status, const PsError *error)
{
    if (status == PS_OK)
        return (PsOutcome){.status = PS_OK};
    return (PsOutcome){.status = status, .payload = error->message, .size = strlen(error->message)};
}

PsStatus outcome_report(const PsOutcome *outcome, PsError *error)
{
    if (outcome->status == PS_OK)
        return PS_OK;
    return error_set(error, outcome->status, "%.*s", (int)outcome->size,
                     (const char *)outcome->payload ?: "");
}
