#include "server/engine/steps/claims.h"

static void free_scope(void *data)
{
    PsClaimScope *scope = data;
    id_map_clear(&scope->units);
    g_free(scope->ranks);
    g_free(scope);
}

void claims_init(PsClaims *claims, PsBudget *budget)
{
    *claims = (PsClaims){CHARGE(budget, MEMORY_CLIENTS), g_hash_table_new_full(NULL, NULL, NULL, free_scope)};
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

PsStatus claims_open(PsClaims *claims, uint64_t key, size_t n_more, PsClaimScope **scopep, PsError *error)
{
    PsClaimScope *scope = g_hash_table_lookup(claims->scopes, GSIZE_TO_POINTER(key));
    if (!scope)
        g_hash_table_insert(claims->scopes, GSIZE_TO_POINTER(key), scope = g_new0(PsClaimScope, 1));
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
    return true;
}
