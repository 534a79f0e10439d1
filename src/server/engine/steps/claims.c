#include "server/engine/steps/claims.h"

#include "server/store/part.h"

#define IMAGE_UNITS 512 /* a scope's first image has its key, and each further one so many claims */

static void save(void *object, uint32_t index, PsImage *image)
{
    PsClaimScope *scope = object;
    if (!index) {
        IMAGE_NUMBER(image, scope->key);
        return;
    }
    uint32_t first = (index - 1) * IMAGE_UNITS, count = MIN(scope->units.n_ids - first, IMAGE_UNITS);
    IMAGE_NUMBER(image, count);
    for (uint32_t number = first; number < first + count; number++) {
        IMAGE_NUMBER(image, scope->units.ids[number]);
        IMAGE_NUMBER(image, scope->ranks[number]);
    }
}

static void renew(void *object)
{
    PsClaimScope *scope = object;
    for (uint32_t number = 0; number < scope->units.n_ids; number += IMAGE_UNITS)
        item_touch(&scope->item, 1 + number / IMAGE_UNITS);
}

static void free_scope(void *data)
{
    PsClaimScope *scope = data;
    item_remove(&scope->item);
    id_map_clear(&scope->units);
    g_free(scope->ranks);
    g_free(scope);
}

void claims_init(PsClaims *claims, PsBudget *budget, PsItems *items)
{
    *claims = (PsClaims){.charge = CHARGE(budget, MEMORY_CLIENTS),
                         .items = items,
                         .scopes = g_hash_table_new_full(NULL, NULL, NULL, free_scope)};
}

void claims_empty(PsClaims *claims)
{
    g_hash_table_remove_all(claims->scopes);
    charge_release(&claims->charge);
}

void claims_clear(PsClaims *claims)
{
    claims_empty(claims);
    g_hash_table_unref(claims->scopes);
}

PsStatus claims_open(PsClaims *claims, uint64_t serial, bool tunes, size_t n_more, PsClaimScope **scopep,
                     PsError *error)
{
    static const PsItemOps item_ops = {.kind = ITEM_CLAIMS, .save = save, .renew = renew};
    uint64_t key = 2 * serial + tunes;
    PsClaimScope *scope = g_hash_table_lookup(claims->scopes, GSIZE_TO_POINTER(key));
    if (!scope) {
        g_hash_table_insert(claims->scopes, GSIZE_TO_POINTER(key), scope = g_new0(PsClaimScope, 1));
        scope->key = key;
        item_add(&scope->item, claims->items, &item_ops, scope);
    }
    *scopep = scope;
    size_t capacity = id_map_capacity_for(scope->units.n_ids + n_more);
    if (capacity <= scope->units.capacity)
        return PS_OK;
    size_t cost = (capacity - scope->units.capacity) * (ID_MAP_BYTES_PER_ID + sizeof *scope->ranks);
    TRY(charge_add(&claims->charge, cost, error));
    uint32_t *ranks = g_try_renew(uint32_t, scope->ranks, capacity);
    scope->ranks = ranks ?: scope->ranks;
    return ranks && id_map_reserve(&scope->units, capacity) ? PS_OK : error_no_memory(error, cost);
}

bool claims_win(PsClaimScope *scope, int64_t unit, uint32_t rank)
{
    uint32_t number = 0;
    if (!scope)
        return true;
    if (!id_map_add(&scope->units, unit, &number) && scope->ranks[number] < rank)
        return false;
    scope->ranks[number] = rank;
    item_touch(&scope->item, 1 + number / IMAGE_UNITS);
    return true;
}

static PsStatus load_scope(PsClaims *claims, const PsItemCopy *copy, PsError *error)
{
    PsImage image = copy_image(copy, 0);
    uint64_t key = image_number(&image, 0, UINT64_MAX);
    const PsPart *part = replica_object(copy->replica, ITEM_PART, key / 2);
    for (uint32_t index = 1; part && index < copy->images->len; index++) {
        image = copy_image(copy, index);
        size_t count = image_number(&image, 0, IMAGE_UNITS);
        PsClaimScope *scope = NULL;
        TRY(claims_open(claims, part->serial, key % 2, count, &scope, error));
        while (count--) {
            int64_t unit = (int64_t)image_number(&image, 0, UINT64_MAX);
            claims_win(scope, unit, (uint32_t)image_number(&image, 0, MAX_TRAINERS));
        }
    }
    return PS_OK;
}

PsStatus claims_load(PsClaims *claims, PsReplica *replica, PsError *error)
{
    g_autoptr(GPtrArray) copies = replica_list(replica, ITEM_CLAIMS);
    for (size_t i = 0; i < copies->len; i++)
        TRY(load_scope(claims, copies->pdata[i], error));
    return PS_OK;
}
