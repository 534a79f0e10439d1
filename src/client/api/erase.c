#include "client/api/erase.h"

#include "client/api/hold.h"
#include "common/base/id_map.h"

#define IDS_AT_ONCE (FRAME_TARGET / sizeof(int64_t))

static void free_ids(void *ids)
{
    g_array_unref(ids);
}

/* An array of ids for each shard. */
static GPtrArray *deal_out(const int64_t *ids, size_t n_ids, uint32_t n_shards)
{
    GPtrArray *shares = g_ptr_array_new_with_free_func(free_ids);
    while (shares->len < n_shards)
        g_ptr_array_add(shares, g_array_new(false, false, sizeof(int64_t)));
    for (size_t i = 0; i < n_ids; i++)
        g_array_append_val(shares->pdata[placement_of_row(ids[i], n_shards)], ids[i]);
    return shares;
}

/* A shard without ids gets an empty list, and so says whether it knows the table. */
static PsStatus upload(const PsHold *hold, uint32_t shard, const GArray *ids, PsError *error)
{
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    size_t first = 0;
    do {
        request.n_ids = MIN(ids->len - first, IDS_AT_ONCE);
        request.ids = request.n_ids ? &g_array_index(ids, int64_t, first) : NULL;
        TRY(client_run(hold->client, call_new_control(OP_ERASE, shard, shard + 1, &request),
                       client_deadline(hold->client), error));
    } while ((first += request.n_ids) < ids->len);
    return PS_OK;
}

static void add_failure(PsError *all, const PsError *failure)
{
    if (all->status == PS_OK)
        *all = *failure;
    else
        error_format(all, all->status, "%s; %s", all->message, failure->message);
}

/* Each shard is asked by itself, so that all go on to their end, and all are heard. */
static PsStatus erase_on_each(const PsHold *hold, const char *table, const GPtrArray *shares,
                              PsErased *erased, bool *foundp, PsError *error)
{
    Ps__V1__Erase request = PS__V1__ERASE__INIT;
    request.ticket = hold->ticket;
    request.name = (char *)table;
    request.step = hold->step;
    g_autofree PsPendingAsk *asks = g_new0(PsPendingAsk, shares->len);
    PsError failure;
    error->status = PS_OK;
    for (uint32_t shard = 0; shard < shares->len; shard++) {
        request.total = ((const GArray *)shares->pdata[shard])->len;
        if (hold_ask_begin(hold, call_new_control(OP_ERASE, shard, shard + 1, &request), &asks[shard],
                           &failure) != PS_OK)
            add_failure(error, &failure);
    }
    for (uint32_t shard = 0; shard < shares->len; shard++) {
        g_autoptr(GPtrArray) answers = NULL;
        if (!asks[shard].packed)
            continue;
        if (hold_ask_end(hold, &asks[shard], &ps__v1__erasure__descriptor, &answers, &failure) != PS_OK) {
            add_failure(error, &failure);
            continue;
        }
        const Ps__V1__Erasure *answer = answers->pdata[shard];
        *foundp |= answer->found;
        erased->n_rows += answer->rows;
        erased->n_rewritten += answer->rewritten;
    }
    return error->status;
}

PsStatus client_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids, PsErased *erased,
                      PsError *error)
{
    TRY(text_check_name("variable", table, error));
    if (n_ids)
        REQUIRE(ids);
    if (n_ids > ID_MAP_MAX_IDS / 2)
        return error_set(error, PS_INVALID, "erase at most %zu ids at a time", ID_MAP_MAX_IDS / 2);
    g_autoptr(GPtrArray) shares = deal_out(ids, n_ids, client->n_shards);
    PsHold hold = hold_new(client);
    for (uint32_t shard = 0; shard < client->n_shards; shard++)
        TRY(upload(&hold, shard, shares->pdata[shard], error));
    TRY(hold_take(&hold, error));
    bool found = false;
    *erased = (PsErased){0};
    if (erase_on_each(&hold, table, shares, erased, &found, error) != PS_OK) {
        hold_release(&hold);
        return error->status;
    }
    if (!found)
        return error_set(error, PS_NOT_FOUND, "job '%s' has no table '%s', nor has any of its checkpoints",
                         client->config.job, table);
    return PS_OK;
}

PsStatus ps_erase(PsClient *client, const char *table, const int64_t *ids, size_t n_ids)
{
    PsError error;
    return api_return(client_check(client, &error)
                          ?: client_erase(client, table, ids, n_ids, &(PsErased){0}, &error),
                      &error);
}
